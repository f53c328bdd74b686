"""A decoded frame as a player shows it: upright RGB with square pixels."""

from typing import Any

import av
import numpy as np
from av.video.reformatter import ColorTrc, VideoReformatter
from numpy.typing import NDArray

from featcache.media.hdr import to_sdr
from featcache.media.limits import check_frame

_HDR = (ColorTrc.SMPTE2084, ColorTrc.ARIB_STD_B67)
# Tags that swscale refuses. Files carry them by mistake, and players read them as untagged.
_UNUSABLE_MATRICES, _UNTAGGED = (3, 8, 10, 11, 12, 13, 14), 2
_SAME_SHAPE = 0.02
_MAX_PIXEL_ASPECT = 8  # beyond it the tag is a mistake


class Display:
    """Every frame comes out at the size that the stream starts with."""

    def __init__(self, stream: Any) -> None:
        self._coded_size = stream.codec_context.width, stream.codec_context.height
        aspect = float(stream.sample_aspect_ratio or 1)
        self._pixel_aspect = aspect if 1 / _MAX_PIXEL_ASPECT <= aspect <= _MAX_PIXEL_ASPECT else 1
        self._reformatter = VideoReformatter()

    def show(self, frame: av.VideoFrame, square_pixels: bool) -> NDArray[np.uint8]:
        if not all(self._coded_size):
            self._coded_size = frame.width, frame.height
        coded_width, height = self._coded_size
        width = max(1, round(coded_width * self._pixel_aspect)) if square_pixels else coded_width
        check_frame(width, height)
        # A frame of another shape is fitted between black bars, not stretched.
        shape = frame.width / frame.height / (coded_width / height)
        if abs(shape - 1) < _SAME_SHAPE:
            return _upright(self._rgb(frame, width, height), frame)
        inner = max(1, round(width * min(1, shape))), max(1, round(height / max(1, shape)))
        bars = [(gap // 2, gap - gap // 2) for gap in (height - inner[1], width - inner[0], 0)]
        return _upright(np.pad(self._rgb(frame, *inner), bars), frame)

    def _rgb(self, frame: av.VideoFrame, width: int, height: int) -> NDArray[Any]:
        if frame.colorspace in _UNUSABLE_MATRICES:
            frame.colorspace = _UNTAGGED
        hdr = frame.color_trc in _HDR
        pixels = self._reformatter.reformat(
            frame,
            width,
            height,
            "rgb48le" if hdr else "rgb24",
            interpolation="BILINEAR"
            if (width, height) == (frame.width, frame.height)
            else "BICUBIC",
            threads=1,
        ).to_ndarray()
        return to_sdr(pixels, frame.color_trc, frame.color_primaries) if hdr else pixels


def _upright(pixels: NDArray[np.uint8], frame: av.VideoFrame) -> NDArray[np.uint8]:
    """Apply the display matrix, which sends (x, y) to (ax + cy, bx + dy)."""
    matrix = frame.side_data.get("DISPLAYMATRIX")
    if matrix is not None:
        a, b, _, c, d = np.frombuffer(bytes(matrix), np.int32, 5).tolist()
        if abs(b) > abs(a):
            pixels, a, d = pixels.transpose(1, 0, 2), c, b
        pixels = pixels[:: -1 if d < 0 else 1, :: -1 if a < 0 else 1]
    return np.ascontiguousarray(pixels)
