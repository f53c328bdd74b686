"""The export that is a Zarr v3 group of sharded arrays."""

import contextlib
import json
import math
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np

from featcache.features.exchange.arrays import ArrayTree, chunk_shape
from featcache.features.values import Array

_CHUNKS_A_SHARD = 128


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
        shard_rows, waiting = _shard_rows(array, chunk_shape(array)), self._waiting[name]
        waiting.append(array)
        if whole := sum(map(len, waiting)) // shard_rows * shard_rows:
            joined = np.concatenate(waiting)
            self._write(name, joined[:whole])
            self._waiting[name] = [joined[whole:].copy()]

    def _flush(self) -> None:
        for name, waiting in self._waiting.items():
            self._write(name, np.concatenate(waiting))

    def _write(self, name: str, array: Array) -> None:
        if name not in self._arrays:
            rows, *sides = chunk_shape(array)
            chunk = max(1, min(rows, len(array))), *sides  # zarr pads a chunk to its full size
            filled = max(1, math.ceil(len(array) / chunk[0])) * chunk[0]
            self._arrays[name] = self._group.create_array(
                name,
                shape=(0, *array.shape[1:]),
                dtype=str if array.dtype == object else array.dtype,
                chunks=chunk,
                shards=(min(filled, _shard_rows(array, chunk)), *sides),
                compressors=self._compressors,
                chunk_key_encoding={"name": "default", "separator": "."},
                config={"write_empty_chunks": True},
            )
        if len(array):
            self._arrays[name].append(array)


def _shard_rows(array: Array, chunk: tuple[int, ...]) -> int:
    return chunk[0] * max(1, min(_CHUNKS_A_SHARD, 2**25 // (array.itemsize * math.prod(chunk))))
