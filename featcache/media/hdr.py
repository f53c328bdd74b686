"""HDR (PQ or HLG, ITU-R BT.2100) to SDR. FFmpeg's bundled scaler washes the colours out."""

from functools import cache
from typing import Any

import numpy as np
from av.video.reformatter import ColorPrimaries, ColorTrc
from numpy.typing import NDArray

_WHITE_NITS = 203  # the HDR level that matches SDR white (ITU-R BT.2408)
_KNEE = 0.7  # light above this share of white is rolled off instead of clipped
_BT2020_TO_BT709 = np.array(
    [[1.6605, -0.5876, -0.0728], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1187]], np.float32
)
_ROWS_AT_ONCE = 32  # keeps the float copies in the CPU's cache


def to_sdr(rgb48: NDArray[Any], transfer: int, primaries: int) -> NDArray[np.uint8]:
    pixels = np.empty(rgb48.shape, np.uint8)
    for top in range(0, len(pixels), _ROWS_AT_ONCE):
        light = _light(transfer)[rgb48[top : top + _ROWS_AT_ONCE]]
        if primaries != ColorPrimaries.BT709:
            light = np.maximum(light @ _BT2020_TO_BT709.T, 0)
        # One gain for all three channels keeps the hue of highlights.
        peak = np.maximum(
            np.maximum(light[..., 0], light[..., 1]), np.maximum(light[..., 2], _KNEE)
        )
        over = peak - _KNEE
        gain = (_KNEE + over / (1 + over / (1 - _KNEE))) / peak
        pixels[top : top + _ROWS_AT_ONCE] = 255 * (light * gain[..., None]) ** (1 / 2.4) + 0.5
    return pixels


@cache
def _light(transfer: int) -> NDArray[np.float32]:
    """Displayed light for each 16-bit code, with SDR white at 1."""
    signal = np.linspace(0, 1, 2**16)
    if transfer == ColorTrc.SMPTE2084:
        power = signal ** (1 / 78.84375)
        ratio = np.maximum(power - 0.8359375, 0) / (18.8515625 - 18.6875 * power)
        nits = 10_000 * ratio ** (1 / 0.1593017578125)
    else:
        bright = (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12
        nits = 1000 * np.where(signal <= 0.5, signal**2 / 3, bright) ** 1.2
    return (nits / _WHITE_NITS).astype(np.float32)
