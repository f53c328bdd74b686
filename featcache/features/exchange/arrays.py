"""The layout that the Zarr, HDF5 and `.npy` exports share."""

import math
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Mapping

import numpy as np
import pyarrow as pa

from featcache.features.exchange.blocks import Block
from featcache.features.segments import OFFSETS
from featcache.features.values import Array

ITEM_ARRAYS = ("ids", "splits", "labels", "captions", "captions" + OFFSETS)
_CHUNK_BYTES = 2**18
_TEXT_BYTES = 64  # a guess, for the size of chunks


def chunk_shape(array: Array) -> tuple[int, ...]:
    row_bytes = (
        _TEXT_BYTES if array.dtype == object else array.itemsize * math.prod(array.shape[1:])
    )
    sides = (_CHUNK_BYTES // max(1, row_bytes), *array.shape[1:])
    return tuple(max(1, side) for side in sides)


class ArrayTree(ABC):
    """Every array grows along its first axis, so that only a block is ever in memory."""

    def __init__(self) -> None:
        self._ends = Counter[str]()  # of the arrays that have offsets

    @abstractmethod
    def append(self, name: str, array: Array) -> None: ...

    def write(self, items: pa.Table, blocks: Mapping[str, Block]) -> None:
        for name in ("id", "split", "label"):
            self.append(name + "s", items[name].fill_null("").to_numpy())
        captions = items["captions"].combine_chunks()
        flat = captions.flatten().to_numpy(zero_copy_only=False)
        self._append_ragged("captions", flat, captions.value_lengths().to_numpy())
        for feature, (mask, statuses, fields, _) in blocks.items():
            self.append(f"{feature}/mask", mask)
            self.append(f"{feature}/status", statuses)
            for name, (values, lengths) in fields.items():
                if lengths is None:
                    self.append(f"{feature}/{name}", _spread(values, mask))
                else:
                    self._append_ragged(f"{feature}/{name}", values, _spread(lengths, mask))

    def _append_ragged(self, name: str, values: Array, lengths: Array) -> None:
        offsets = self._ends[name] + np.cumsum(lengths, dtype=np.int64)
        self.append(name + OFFSETS, offsets if name in self._ends else np.append(0, offsets))
        self.append(name, values)
        self._ends[name] += len(values)


def _spread(values: Array, mask: Array) -> Array:
    """With zeros, or empty texts, where the mask is false."""
    if mask.all():
        return values
    dense = np.full(
        (len(mask), *values.shape[1:]), "" if values.dtype == object else 0, values.dtype
    )
    dense[mask] = values
    return dense
