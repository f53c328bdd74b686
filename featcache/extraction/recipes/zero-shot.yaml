# What `featcache evaluate zero-shot` reads: frames and captions in CLIP's shared space.
clip:
  teacher: clip
  settings:
    num_frames: 12
clip_text:
  teacher: clip_text
