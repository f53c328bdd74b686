"""Spreading work over Dask workers. Dask is imported, and a cluster started, at the first need."""

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import TYPE_CHECKING

import pyarrow as pa

from featcache.extraction.cluster.places import parse_cluster
from featcache.features.file_hashes import Hashed, hash_here
from featcache.features.values import Array

if TYPE_CHECKING:
    from featcache.extraction.cluster.pool import Pool
    from featcache.extraction.computing import StageResult
    from featcache.extraction.shards import Shard

# Fewer new files than this are hashed sooner than a worker starts.
_SPREAD_BYTES, _SPREAD_FILES = 2**30, 20_000


class Cluster:
    def __init__(self, name: str, device: str) -> None:
        """`name` is what `--cluster` takes. A mistake in it is raised here."""
        self.place, self._device = parse_cluster(name, device), device

    @cached_property
    def _pool(self) -> "Pool":
        from featcache.extraction.cluster.pool import Pool

        return Pool(self.place)

    def close(self) -> None:
        """Workers commit what they have finished. Those that we started end."""
        if "_pool" in vars(self):
            vars(self).pop("_pool").close()

    def memory_bytes(self, rows: int) -> int:
        """Of one worker's device. This asks for as many workers as `rows` can keep busy."""
        from featcache.extraction.cluster.work import ask_memory

        return ask_memory(self._pool, self._device, rows)

    def hash_files(
        self, paths: pa.Array, sizes: Array
    ) -> Iterator[tuple[Array, list[Hashed | str]]]:
        if sizes.sum() < _SPREAD_BYTES and len(paths) < _SPREAD_FILES:
            return hash_here(paths, sizes)
        from featcache.extraction.cluster.work import hash_on

        return hash_on(self._pool, paths, sizes)

    def compute(self, shard: "Shard", advance: Callable[[int], None]) -> "StageResult":
        from featcache.extraction.cluster.work import compute_on

        return compute_on(self._pool, shard, advance)
