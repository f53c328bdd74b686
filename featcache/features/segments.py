"""Segments: immutable sets of uncompressed arrays, whose bytes our reader maps."""

import math
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import TypedDict

import numpy as np
import pyarrow as pa

from featcache.errors import StoreError
from featcache.features.values import Array, Fields

KEYS = "fingerprints"
OFFSETS = "_offsets"  # `<field>_offsets` says where each row of a ragged field begins


class ArrayLayout(TypedDict):
    """Where an array lies, in C order and with no gaps."""

    file: str  # relative to the feature's folder
    file_bytes: int
    offset: int
    dtype: str
    shape: list[int]


SegmentLayout = dict[str, ArrayLayout]


def segment_arrays(keys: Sequence[bytes], rows: Sequence[Fields], fixed: bool) -> Fields:
    """Fixed values are stacked. All else lies end to end, with offsets."""
    arrays: Fields = {KEYS: np.frombuffer(b"".join(keys), np.uint8).reshape(len(keys), -1)}
    for name in rows[0]:
        values = [row[name] for row in rows]
        if fixed and name == "values":
            arrays[name] = np.stack(values)
        else:
            arrays[name] = np.concatenate(values)
            arrays[name + OFFSETS] = np.cumsum([0, *map(len, values)], dtype=np.int64)
    return arrays


class MappedSegment:
    def __init__(self, folder: Path, layout: SegmentLayout) -> None:
        self._folder, self.layout = folder, layout

    @property
    def fields(self) -> list[str]:
        return [name for name in self.layout if name != KEYS and not name.endswith(OFFSETS)]

    @property
    def size_bytes(self) -> int:
        return sum({a["file"]: a["file_bytes"] for a in self.layout.values()}.values())

    def is_whole(self) -> bool:
        """Whether every file is there, at the size it was committed with."""
        return all(_size(self._folder / a["file"]) == a["file_bytes"] for a in self.layout.values())

    def array(self, name: str) -> Array:
        """Read-only, and backed by the file."""
        at = self.layout[name]
        return _mapped(
            self._folder, at["file"], at["file_bytes"], at["offset"], at["dtype"], *at["shape"]
        )

    def row(self, name: str, row: int) -> Array:
        if name + OFFSETS in self.layout:
            start, end = self.array(name + OFFSETS)[row : row + 2]
            return self.array(name)[start:end].copy()
        return np.array(self.array(name)[row])


def _size(path: Path) -> int | None:
    try:
        return path.stat().st_size
    except FileNotFoundError:
        return None


# Linux allows a process 65,530 maps. Arrow's hold no file descriptor, unlike NumPy's.
@lru_cache(maxsize=16384)
def _mapped(
    folder: Path, file: str, file_bytes: int, offset: int, dtype: str, *shape: int
) -> Array:
    path = folder / file
    if _size(path) != file_bytes:
        raise StoreError(f"{path} is missing or cut short. Run extract again to recompute it.")
    with pa.memory_map(str(path)) as mapping:
        buffer = mapping.read_buffer()
    return np.frombuffer(buffer, dtype, math.prod(shape), offset).reshape(shape)
