"""Decoding every frame, for videos whose packets do not tell where the frames are."""

from array import array
from collections.abc import Container

import av
import numpy as np

from featcache.media.sampling import Timeline
from featcache.media.source import Pass
from featcache.media.sparse import JUMP_SECONDS

_KEEP_BYTES = 256 * 2**20
_MAX_REORDER_FRAMES = 16


def measure(
    video: Pass, allows_jumps: bool, keep: Container[int], until_seconds: float
) -> tuple[Timeline | None, dict[int, av.VideoFrame]]:
    """The timeline of the frames that do decode, and as many of those in `keep` as fit."""
    rate = video.stream.guessed_rate or video.stream.average_rate or 25
    times, kept, kept_bytes = array("d"), {}, 0
    offset, length = 0.0, 0.0
    for number, frame in enumerate(video.frames(video.packets())):
        usual = length or float(1 / rate)
        follows = times[-1] + usual if times else 0.0
        time = follows if frame.pts is None else frame.pts * video.tick_seconds + offset
        went_back = time < follows - (_MAX_REORDER_FRAMES + 2) * usual
        if not times or went_back or (allows_jumps and time > follows + JUMP_SECONDS):
            offset, time = offset + follows - time, follows
        times.append(time)
        length = (frame.duration or 0) * video.tick_seconds
        if number in keep and kept_bytes < _KEEP_BYTES:
            kept[number] = frame
            kept_bytes += sum(plane.buffer_size for plane in frame.planes)
        if time > until_seconds:
            break
    if not times:
        return None, {}
    # Frames leave a decoder in display order even where their stamps are in decoding order.
    return Timeline.of(np.sort(np.frombuffer(times)), length), kept
