"""One vector for each item, from its frames or tokens."""

import numpy as np

from featcache.features.reader import Feature
from featcache.features.values import Array, unit_length

_ROWS_AT_ONCE = 2048


def pooled_vectors(feature: Feature, positions: Array) -> Array:
    """float32 (len(positions), dim) of unit length: each frame made unit length, then averaged."""
    blocks = []
    for first in range(0, len(positions), _ROWS_AT_ONCE):
        block = positions[first : first + _ROWS_AT_ONCE]
        if feature.spec.kind == "fixed":
            values = unit_length(feature.gather(block))
            blocks.append(values.reshape(len(block), -1, values.shape[-1]).mean(axis=1))
        else:
            rows = (feature.rows.field(position) for position in block)
            blocks.append(np.stack([unit_length(row).mean(axis=0) for row in rows]))
    return unit_length(np.concatenate(blocks))
