# CoVR-R (Thawakar et al., CVPR 2026 Findings): describe each video, and each query's imagined
# result, then compare their pooled states. Nothing is trained.
qwen_caption:  # up to 2 MB a clip, which lets any pooling be tried without the model
  teacher: qwen_caption
  settings:  # these serve covr_query too
    model: Qwen/Qwen3-VL-8B-Instruct
    precision: fast  # bfloat16, as in the paper, if its audit holds
    style: reasoning  # dense for Dense-WebVid-CoVR, keyword for WebVid-CoVR
    fps: 1
    max_frames: 32
covr_query:  # for items that have an edit
  teacher: covr_query
  settings:
    strategy: reason  # or direct, with no trace; or refine, which merges five
    trace: slots  # the paper's five; its released code has free
covr_gallery_vector:
  teacher: covr_gallery_vector
  settings:  # these serve covr_query_vector too
    pooling: classes  # the paper's three; its code has released
covr_query_vector:
  teacher: covr_query_vector
