"""Segments: immutable sets of uncompressed arrays, whose bytes our reader maps."""

import math
import os
import weakref
from collections import deque
from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path
from typing import NotRequired, TypedDict

import numpy as np
import pyarrow as pa

from featcache.features.checksums import RowHasher, array_digest, flat_bytes
from featcache.features.durable import DamagedError
from featcache.features.values import Array, Fields, ranges

KEYS = "fingerprints"
OFFSETS = "_offsets"  # `<field>_offsets` says where each row of a ragged field begins

# Linux allows a process 65,530 maps, so past this many the oldest are let go.
_MAX_MAPS = 16384
_maps: deque["weakref.ref[MappedSegment]"] = deque()


class ArrayLayout(TypedDict):
    """Where an array lies, in C order and with no gaps."""

    file: str  # relative to the feature's folder
    file_bytes: int
    offset: int
    dtype: str
    shape: list[int]
    digest: NotRequired[str]  # added by the writer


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
    return {n: np.ascontiguousarray(a, a.dtype.newbyteorder("<")) for n, a in arrays.items()}


def _fields(names: Iterable[str]) -> list[str]:
    return [name for name in names if name != KEYS and not name.endswith(OFFSETS)]


def row_hasher(arrays: Fields) -> RowHasher:
    return RowHasher({n: (arrays[n], arrays.get(n + OFFSETS)) for n in _fields(arrays)})


class MappedSegment:
    """Gives bytes as they lie. `Rows` checks them against their checksums."""

    def __init__(self, folder: Path, layout: SegmentLayout) -> None:
        self._folder, self.layout = folder, layout
        self._arrays: Fields = {}

    def __reduce__(self) -> tuple[type["MappedSegment"], tuple[Path, SegmentLayout]]:
        return MappedSegment, (self._folder, self.layout)

    @cached_property
    def fields(self) -> list[str]:
        return _fields(self.layout)

    @property
    def num_rows(self) -> int:
        return self.layout[KEYS]["shape"][0]

    @property
    def path(self) -> Path:
        return self._folder.joinpath(*self.layout[KEYS]["file"].split("/")[:2])

    @cached_property
    def _sizes(self) -> dict[str, int]:
        return {f"{self._folder}/{at['file']}": at["file_bytes"] for at in self.layout.values()}

    @property
    def size_bytes(self) -> int:
        return sum(self._sizes.values())

    def is_whole(self) -> bool:
        """Whether every file is there, at the size it was committed with."""
        try:
            return all(os.stat(file).st_size == size for file, size in self._sizes.items())
        except (FileNotFoundError, NotADirectoryError):
            return False

    def check_whole(self) -> None:
        if not self.is_whole():
            raise DamagedError(
                f"{self.path} is missing or cut short. Run extract again to recompute it."
            )

    def arrays(self) -> Fields:
        """Read-only, and backed by the files."""
        return self._arrays or self._map()

    def array(self, name: str) -> Array:
        return (self._arrays or self._map())[name]

    @cached_property
    def value_bytes(self) -> memoryview:
        return flat_bytes(self.array("values"))

    def row(self, name: str, row: int) -> Array:
        arrays = self.arrays()
        if (offsets := arrays.get(name + OFFSETS)) is None:
            return arrays[name][row, ...].copy()
        return arrays[name][offsets.item(row) : offsets.item(row + 1)].copy()

    def lengths(self, name: str, rows: Array) -> Array:
        offsets = self.array(name + OFFSETS)
        lengths: Array = offsets[rows + 1] - offsets[rows]
        return lengths

    def take(self, name: str, rows: Array) -> Array:
        """Stacked, or end to end if that is how they lie."""
        if name + OFFSETS in self.layout:
            rows = ranges(self.array(name + OFFSETS)[rows], self.lengths(name, rows))
        taken: Array = self.array(name).take(rows, 0)
        return taken

    @cached_property
    def checksum(self) -> RowHasher:
        """Called with a row's number and its status."""
        return row_hasher(self.arrays())

    def is_intact(self, name: str) -> bool:
        """Whether all of one array is as it was written."""
        return array_digest(self.array(name)) == self.layout[name].get("digest")

    def release(self) -> None:
        """Let the mapped pages go. They are mapped again when next needed."""
        self._arrays = {}
        for view in ("value_bytes", "checksum"):
            vars(self).pop(view, None)

    def _map(self) -> Fields:
        self.check_whole()
        buffers, arrays = {}, {}
        for file in self._sizes:  # Arrow's maps hold no file descriptor, unlike NumPy's
            with pa.memory_map(os.fsencode(file)) as mapping:
                buffers[file] = mapping.read_buffer()
            _maps.append(weakref.ref(self))
        for name, at in self.layout.items():
            buffer, shape = buffers[f"{self._folder}/{at['file']}"], at["shape"]
            flat = np.frombuffer(buffer, at["dtype"], math.prod(shape), at["offset"])
            arrays[name] = flat.reshape(shape)
        while len(_maps) > _MAX_MAPS:
            if oldest := _maps.popleft()():
                oldest.release()
        self._arrays = arrays
        return arrays
