"""One vector for each item, from its frames or tokens."""

import numpy as np

from featcache.features.outcomes import WITH_VALUE
from featcache.features.reader import Feature
from featcache.features.values import Array, unit_length

POOLED = "pooled"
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
            blocks.append(np.concatenate([pooled_field(row) for row in rows]))
    return unit_length(np.concatenate(blocks))


def pooled_field(frames: Array) -> Array:
    """float32 (1, dim), as `pooled_vectors` makes it. Stored beside the frames, it spares a search
    from reading them."""
    return unit_length(unit_length(frames).mean(axis=0, keepdims=True))


class PooledRows:
    """A feature's rows as `pooled_vectors` gives them, read ready-made if they were stored so."""

    def __init__(self, feature: Feature) -> None:
        self._feature, rows = feature, feature.rows
        self._valued = rows.where(*WITH_VALUE)
        self._stored = all(POOLED in segment.fields for segment in rows.segments)
        # Segments that hold none of this dataset's items are not read.
        self._used = np.flatnonzero(np.bincount(rows.segment[self._valued], minlength=1))
        sizes = np.zeros(len(rows.segments) + 1, np.int64)
        sizes[self._used] = [rows.segments[number].num_rows for number in self._used.tolist()]
        for number in self._used.tolist() if self._stored else ():
            # One digest is far quicker than every row's checksum, which covers the frames too.
            if not rows.segments[number].is_intact(POOLED):
                rows.check(np.flatnonzero(rows.segment == number))
        self._starts = np.cumsum(sizes) - sizes
        self._places = np.where(self._valued, self._starts[rows.segment] + rows.row, -1)

    @property
    def row_bytes(self) -> float:
        """What is read for each."""
        segment = self._feature.rows.segments[self._used[0]]
        return float(segment.array(POOLED if self._stored else "values").nbytes / segment.num_rows)

    def take(self, positions: Array) -> Array:
        if not self._stored:
            return pooled_vectors(self._feature, positions)
        rows = self._feature.rows
        numbers, width = rows.segment[positions], rows.segments[0].layout[POOLED]["shape"][1]
        vectors = np.empty((len(positions), width), np.float32)
        for number in np.unique(numbers).tolist():
            here = np.flatnonzero(numbers == number)
            vectors[here] = rows.segments[number].array(POOLED)[rows.row[positions[here]]]
        return vectors

    def cosines(self, vector: Array) -> Array:
        """With each row; -inf where there is no value."""
        vector, segments = vector.astype(np.float32), self._feature.rows.segments
        if not self._stored:
            scores = np.full(len(self._valued), -np.inf, np.float32)
            positions = np.flatnonzero(self._valued)
            for first in range(0, len(positions), _ROWS_AT_ONCE):
                block = positions[first : first + _ROWS_AT_ONCE]
                scores[block] = pooled_vectors(self._feature, block) @ vector
            return scores
        products = np.full(self._starts[-1] + 1, -np.inf, np.float32)
        for number in self._used.tolist():
            pooled, start = segments[number].array(POOLED), self._starts[number]
            np.matmul(pooled, vector, out=products[start : start + len(pooled)])
        return products[self._places]
