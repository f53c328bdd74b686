# SAVE (Zhao et al., CVPR 2026): AVIGATE's inputs, speech, and ImageBind as a training signal.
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
whisper:
  teacher: whisper
  settings:
    model: large-v3
    # transcripts: msrvtt10k_asr_text.json  # the authors' transcripts, in place of the model
clip_speech:
  teacher: clip_speech
  settings:
    output: tokens
    context_length: 32  # 64 for Charades
    padded: true
    min_characters: 5
imagebind_video:  # ImageBind's weights are for non-commercial use only
  teacher: imagebind_video
  settings:
    # model: /path/to/imagebind_huge.pth  # serves imagebind_audio too
    sampling: stills
    num_frames: 32
imagebind_audio:
  teacher: imagebind_audio
