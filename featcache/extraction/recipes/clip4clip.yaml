# CLIP4Clip (Luo et al., 2021): frames and captions. Captions keep their token ids.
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
