"""The export that is one HDF5 file of chunked datasets."""

import contextlib
import io
from pathlib import Path
from typing import Any

from featcache.errors import InputError
from featcache.features.exchange.arrays import ArrayTree, chunk_shape
from featcache.features.values import Array


class _HoldingErrors(io.FileIO):
    """The HDF5 library crashes after a failed write, so it is never told of one."""

    error: OSError | None = None

    def write(self, data: Any) -> int:
        rest = memoryview(data).cast("B")
        size = len(rest)
        try:
            while rest and not self.error:
                rest = rest[super().write(rest) :]
        except OSError as error:
            self.error = error
        return size

    def truncate(self, size: int | None = None) -> int:
        try:
            return super().truncate(size)
        except OSError as error:
            self.error = self.error or error
            return size or 0

    def check(self) -> None:
        if self.error:
            raise self.error


class Hdf5Tree(ArrayTree):
    def __init__(self, path: Path, about: str, compress: bool, stack: contextlib.ExitStack) -> None:
        import h5py

        super().__init__()
        self._text = h5py.string_dtype()
        self._disk = stack.enter_context(_HoldingErrors(path, "w+"))
        stack.callback(self._disk.check)
        self._file = stack.enter_context(h5py.File(self._disk, "w"))
        self._file.attrs["featcache"] = about
        self._filters = (
            {"compression": "gzip", "compression_opts": 1, "shuffle": True} if compress else {}
        )

    def append(self, name: str, array: Array) -> None:
        is_text = array.dtype == object
        if is_text and any("\0" in text for text in array):
            raise InputError(f"{name} holds a NUL character, which HDF5 cannot. Export to Zarr.")
        if name not in self._file:
            self._file.create_dataset(
                name,
                (0, *array.shape[1:]),
                self._text if is_text else array.dtype,
                maxshape=(None, *(side or None for side in array.shape[1:])),
                chunks=chunk_shape(array),
                **self._filters,
            )
        stored = self._file[name]
        stored.resize(len(stored) + len(array), axis=0)
        if array.size:
            stored[-len(array) :] = array
        self._disk.check()
