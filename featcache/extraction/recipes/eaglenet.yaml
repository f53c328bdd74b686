# EagleNet (Chen et al., CVPR 2026): frames and captions. Its headline results are with
# --set clip.model=ViT-B-16/openai, which takes four times as long.
clip:
  teacher: clip
  settings:
    sampling: per_second  # one frame a second, thinned evenly to num_frames
    num_frames: 12  # 64 for DiDeMo
    # block: -2  # also store the tokens that fine-tuning the last two blocks needs: 0.9 MB a clip
clip_text:
  teacher: clip_text
  settings:
    context_length: 32  # 64 for DiDeMo
