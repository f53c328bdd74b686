"""Exports that are a tree of arrays: Zarr, HDF5, and a folder of `.npy` files."""

import contextlib
import json
import math
from abc import ABC, abstractmethod
from collections import Counter, defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import IO, Any

import numpy as np
import pyarrow as pa

from featcache.errors import InputError
from featcache.features.exchange.blocks import Block
from featcache.features.segments import OFFSETS
from featcache.features.values import Array

ITEM_ARRAYS = ("ids", "splits", "labels", "captions", "captions" + OFFSETS)
_CHUNK_BYTES, _CHUNKS_A_SHARD = 2**18, 128
_TEXT_BYTES = 64  # a guess, for the size of chunks


def _chunk(array: Array) -> tuple[int, ...]:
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


class ZarrTree(ArrayTree):
    def __init__(self, path: Path, about: str, compress: bool, stack: contextlib.ExitStack) -> None:
        import zarr
        from zarr.codecs import ZstdCodec

        super().__init__()
        self._group = zarr.create_group(path, attributes={"featcache": json.loads(about)})
        self._compressors = ZstdCodec(level=3) if compress else None
        self._waiting = defaultdict[str, list[Array]](list)
        self._arrays: dict[str, Any] = {}
        stack.push(lambda error, *_: None if error else self._flush())

    def append(self, name: str, array: Array) -> None:
        """In whole shards, because zarr rewrites a shard to add to it."""
        chunk = _chunk(array)
        shard_rows = chunk[0] * max(
            1, min(_CHUNKS_A_SHARD, 2**25 // (array.itemsize * math.prod(chunk)))
        )
        if name not in self._arrays:
            self._arrays[name] = self._group.create_array(
                name,
                shape=(0, *array.shape[1:]),
                dtype=str if array.dtype == object else array.dtype,
                chunks=chunk,
                shards=(shard_rows, *chunk[1:]),
                compressors=self._compressors,
                chunk_key_encoding={"name": "default", "separator": "."},
                config={"write_empty_chunks": True},
            )
        waiting = self._waiting[name]
        waiting.append(array)
        if whole := sum(map(len, waiting)) // shard_rows * shard_rows:
            joined = np.concatenate(waiting)
            self._arrays[name].append(joined[:whole])
            self._waiting[name] = [joined[whole:].copy()]

    def _flush(self) -> None:
        for name, waiting in self._waiting.items():
            if any(map(len, waiting)):
                self._arrays[name].append(np.concatenate(waiting))


class Hdf5Tree(ArrayTree):
    def __init__(self, path: Path, about: str, compress: bool, stack: contextlib.ExitStack) -> None:
        import h5py

        super().__init__()
        self._text = h5py.string_dtype()
        self._file = stack.enter_context(h5py.File(path, "w", locking=False))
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
                chunks=_chunk(array),
                **self._filters,
            )
        stored = self._file[name]
        stored.resize(len(stored) + len(array), axis=0)
        if array.size:
            stored[-len(array) :] = array


class NpyTree(ArrayTree):
    """Texts are JSON lists, because NumPy would pickle or pad them."""

    def __init__(self, path: Path, about: str, compress: bool, stack: contextlib.ExitStack) -> None:
        super().__init__()
        self._path, self._stack = path, stack
        self._files: dict[str, IO[bytes]] = {}
        self._rows = Counter[str]()
        path.mkdir()
        (path / "featcache.json").write_text(about)

    def append(self, name: str, array: Array) -> None:
        is_text = array.dtype == object
        if name not in self._files:
            path = self._path / (name + (".json" if is_text else ".npy"))
            path.parent.mkdir(exist_ok=True)
            self._files[name] = self._stack.enter_context(path.open("wb"))
            if is_text:
                self._files[name].write(b"[")
                self._stack.callback(self._files[name].write, b"]\n")
        file, had_rows = self._files[name], self._rows[name]
        self._rows[name] += len(array)
        if is_text:
            comma = ", " if had_rows and len(array) else ""
            file.write((comma + json.dumps(array.tolist())[1:-1]).encode())
            return
        file.seek(0)  # NumPy pads a header so that the first axis can grow
        shape = (self._rows[name], *array.shape[1:])
        header = {"descr": array.dtype.str, "fortran_order": False, "shape": shape}
        np.lib.format.write_array_header_1_0(file, header)
        file.seek(0, 2)
        file.write(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
