"""The mean seconds that torchcodec takes for twelve frames of each file, by seek mode, as JSON."""

import json
import sys
import time

import torch
from torchcodec.decoders import VideoDecoder


def frames(path, mode):
    decoder = VideoDecoder(path, seek_mode=mode, dimension_order="NHWC", num_ffmpeg_threads=1)
    start, end = decoder.metadata.begin_stream_seconds, decoder.metadata.end_stream_seconds
    return decoder.get_frames_played_at([start + (i + 0.5) / 12 * (end - start) for i in range(12)])


def main():
    torch.set_num_threads(1)
    for line in sys.stdin:
        paths, seconds, pixels = json.loads(line), {}, {}
        for mode in ("exact", "approximate"):
            started = time.perf_counter()
            pixels[mode] = [frames(path, mode).data for path in paths]
            seconds[mode] = (time.perf_counter() - started) / len(paths)
        if not all(map(torch.equal, *pixels.values())):  # so it chose wrong frames
            del seconds["approximate"]
        print(json.dumps(seconds), flush=True)


main()
