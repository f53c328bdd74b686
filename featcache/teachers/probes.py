"""The fixed inputs whose outputs show that a teacher is still the same. They never change."""

import numpy as np

from featcache.features.values import Array

PROBE_TEXT = "Two cooks argue over a pan of onions, 3 m from the café."


def probe_picture() -> Array:
    y, x = np.mgrid[:240, :320]
    rings = (x - 120) ** 2 + (y - 100) ** 2
    picture = np.stack([rings // 90 % 256, (x // 40 + y // 30) % 2 * 200, (x + 2 * y) // 4], -1)
    return picture.astype(np.uint8)


def probe_sound(sample_rate: int) -> Array:
    """Two seconds of a rising buzz over a hiss, which keeps every band well above rounding."""
    steps = np.arange(2 * sample_rate)
    time, hiss = steps / sample_rate, steps**2 * 2654435761 % 65521 / 65521 - 0.5
    buzz = sum(np.sin(2 * np.pi * k * (110 + 20 * time) * time) / k for k in range(1, 20))
    samples: Array = (0.2 * buzz * np.sin(2 * np.pi * time) ** 2 + 0.02 * hiss).astype(np.float32)
    return samples
