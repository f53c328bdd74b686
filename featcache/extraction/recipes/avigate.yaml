# AVIGATE (Jeong et al., CVPR 2025): frames, captions and sound.
clip:
  teacher: clip
  settings:
    sampling: per_second  # one frame a second, thinned evenly to num_frames
    num_frames: 12  # 32 for Charades
    # block: -2  # also store the tokens that fine-tuning the last two blocks needs: 0.9 MB a clip
clip_text:
  teacher: clip_text
  settings:
    context_length: 32  # 64 for Charades
ast:  # 1.9 MB a clip: the resampler that reads these tokens is trained, so its output cannot be kept
  teacher: ast
  settings:
    filterbank: whole_track
    output: tokens
