"""Twelve CLIP frames a clip with Pixeltable's `frame_iterator` and `clip`."""

import os
import signal
import sys
from pathlib import Path

folder, model, out = sys.argv[1:]
os.environ["PIXELTABLE_HOME"] = out

import pixeltable as pxt  # noqa: E402
from pixeltable.functions.huggingface import clip  # noqa: E402
from pixeltable.functions.video import frame_iterator  # noqa: E402

try:
    videos = pxt.create_table("videos", {"video": pxt.Video})
    frames = pxt.create_view("frames", videos, iterator=frame_iterator(videos.video, num_frames=12))
    frames.add_computed_column(embedding=clip(frames.frame, model_id=model))
    paths = sorted(map(str, Path(folder).glob("*.mp4")))
    videos.insert({"video": path} for path in paths)
    assert frames.count() == 12 * len(paths)
finally:  # it would leave its Postgres running
    for pid_file in Path(out).glob("pgdata/postmaster.pid"):
        os.kill(int(pid_file.read_text().split()[0]), signal.SIGQUIT)
