"""Copying a batch of fixed rows out of their segments, about as fast as from one mapped array."""

import ctypes
import math
import mmap
import resource

import numpy as np

from featcache.features.index import Rows
from featcache.features.values import Array

# Joining bytes costs a third as much for each row, but holds other threads up while it copies.
_JOINED_ROW_BYTES = 2**15
_ADVISED_BATCHES = 64  # after one that had to wait for the disk
_WHO = getattr(resource, "RUSAGE_THREAD", resource.RUSAGE_SELF)

_madvise = ctypes.CDLL(None).madvise
_madvise.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int


class Gatherer:
    def __init__(self, rows: Rows) -> None:
        self._rows, layout = rows, rows.segments[0].layout["values"]
        self._dtype, self._sides = np.dtype(layout["dtype"]), tuple(layout["shape"][1:])
        self._row_bytes = math.prod(self._sides) * self._dtype.itemsize
        self._cold_batches, self._waits = 2, _disk_waits()  # the first is taken to be cold

    def __call__(self, positions: Array) -> Array:
        segments, size = self._rows.segments, self._row_bytes
        rows = self._rows.row[positions]
        if self._is_cold():
            self._ask_ahead(self._rows.segment[positions], rows)
        self._rows.check(positions)
        if len(segments) == 1:
            return np.asarray(segments[0].array("values")[rows])
        numbers = self._rows.segment[positions].tolist()
        if 0 < size < _JOINED_ROW_BYTES:
            places = zip(numbers, (rows * size).tolist(), strict=True)
            joined = bytearray().join([segments[n].value_bytes[at : at + size] for n, at in places])
            return np.ndarray((len(numbers), *self._sides), self._dtype, joined)
        values = np.empty((len(numbers), *self._sides), self._dtype)
        for index, (number, row) in enumerate(zip(numbers, rows.tolist(), strict=True)):
            values[index] = segments[number].array("values")[row]
        return values

    def _is_cold(self) -> bool:
        before, self._waits = self._waits, _disk_waits()
        self._cold_batches = _ADVISED_BATCHES if self._waits != before else self._cold_batches - 1
        return self._cold_batches > 0

    def _ask_ahead(self, numbers: Array, rows: Array) -> None:
        """The disk then fetches just these rows, all at once, and not what lies around each."""
        segments, size = self._rows.segments, self._row_bytes
        bases = {n: segments[n].array("values").ctypes.data for n in set(numbers.tolist())}
        for number, row in zip(numbers.tolist(), rows.tolist(), strict=True):
            start = bases[number] + row * size
            _madvise(
                start - start % mmap.PAGESIZE, size + start % mmap.PAGESIZE, mmap.MADV_WILLNEED
            )


def _disk_waits() -> int:
    return resource.getrusage(_WHO).ru_majflt
