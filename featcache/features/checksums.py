"""A row's checksum: of its status, and of each field's name, type, shape and bytes."""

from collections.abc import Mapping
from functools import lru_cache

import numpy as np
import xxhash

from featcache.features.values import Array


def flat_bytes(array: Array) -> memoryview:
    """A view of a contiguous array."""
    return array.reshape(-1).view(np.uint8).data


def array_digest(array: Array) -> str:
    return xxhash.xxh3_64_hexdigest(flat_bytes(array))


class RowHasher:
    """For the rows of one segment. It runs once for every row read, so it avoids NumPy."""

    def __init__(self, fields: Mapping[str, tuple[Array, Array | None]]) -> None:
        """Each field's array, with its offsets if its rows lie end to end."""
        self._fields = [
            (
                f"\0{name}\0{array.dtype.str}",
                array.shape[1:],
                array[:1].nbytes,
                flat_bytes(array),
                None if offsets is None else flat_bytes(offsets).cast("q"),
            )
            for name, (array, offsets) in sorted(fields.items())
        ]

    def __call__(self, row: int, status: str) -> int:
        hasher = xxhash.xxh3_64(status.encode())
        for label, shape, size, content, offsets in self._fields:
            start, end = row, row + 1
            if offsets is not None:
                start, end = offsets[row], offsets[row + 1]
                shape = (end - start, *shape)
            hasher.update(_heading(label, shape))
            hasher.update(content[start * size : end * size])
        return hasher.intdigest()


@lru_cache(maxsize=4096)
def _heading(label: str, shape: tuple[int, ...]) -> bytes:
    return f"{label}{shape}".encode()
