"""Twelve CLIP frames a clip with Daft's native runner and built-in `embed_image`.

Daft samples frames only at one interval for all files, so a function picks each clip's twelve.
Scaling them as they are decoded, in batches of twelve, was the fastest of the settings tried.
"""

import sys
from pathlib import Path

import av
import daft
from daft.functions import embed_image

folder, model, out = sys.argv[1:]
SMALL = {"format": "rgb24", "width": 224, "height": 224}


@daft.func(return_dtype=daft.DataType.list(daft.DataType.image("RGB")))
def twelve_frames(path):
    with av.open(path) as container:
        stream = container.streams.video[0]
        stream.thread_type = "AUTO"
        wanted = [int((i + 0.5) / 12 * stream.frames) for i in range(12)]
        numbered = zip(range(wanted[-1] + 1), container.decode(stream), strict=False)
        frames = {n: frame.to_ndarray(**SMALL) for n, frame in numbered if n in wanted}
    return [frames[number] for number in wanted]


paths = sorted(map(str, Path(folder).glob("*.mp4")))
clips = daft.from_pydict({"path": paths})
frames = clips.with_column("frame", twelve_frames(clips["path"])).explode("frame")
embedded = embed_image(frames["frame"], provider="transformers", model=model, batch_size=12)
frames.select("path", embedded.alias("embedding")).write_parquet(out)
assert daft.read_parquet(out).count_rows() == 12 * len(paths)
