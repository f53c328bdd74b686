"""Hashing many files, and not hashing them again."""

import os
import stat
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pyarrow as pa

from featcache.errors import StoreError
from featcache.features.durable import publish
from featcache.features.fingerprints import Signature, digest_file, signature
from featcache.features.parquet import read_parquet, to_parquet

# File times tick coarsely: a file this fresh could change again and keep its signature.
_SETTLED_NS = 2 * 10**9
_FIELDS = ("size", "mtime_ns", "ctime_ns", "inode")


class FileHashes:
    """Digests of files, remembered in `memory` for as long as their signatures hold."""

    def __init__(self, memory: Path) -> None:
        self._memory = memory
        self.digests: dict[str, tuple[Signature, bytes]] = {}
        self.faults: dict[str, str] = {}
        self._fresh: set[str] = set()
        self._changed = False

    def look_up(
        self, paths: Iterable[str], on_hashed: Callable[[int, int], None] = lambda done, of: None
    ) -> None:
        """Put each path in `digests` or `faults`, reading only new and changed files."""
        remembered = self._recall()
        unknown = []
        for path in dict.fromkeys(paths):
            try:
                info = os.stat(path)
            except OSError as error:
                self.faults[path] = f"{error.strerror}: {path}"
                continue
            known = remembered.get(path)
            if known and known[0] == signature(info):
                self.digests[path] = known
            elif stat.S_ISREG(info.st_mode):
                unknown.append(path)
            else:
                self.faults[path] = f"Not a file: {path}"
        self._changed = bool(unknown)
        with ThreadPoolExecutor(8) as pool:
            for first in range(0, len(unknown), 1024):  # bounds the futures alive at once
                batch = unknown[first : first + 1024]
                for done, _ in enumerate(pool.map(self._hash, batch), first + 1):
                    on_hashed(done, len(unknown))

    def _hash(self, path: str) -> None:
        try:
            started = time.time_ns()
            before = signature(os.stat(path))
            digest = digest_file(path)
            if signature(os.stat(path)) != before:
                self.faults[path] = f"Still being written: {path}"
                return
        except OSError as error:
            self.faults[path] = f"{error.strerror}: {path}"
            return
        self.digests[path] = before, digest
        if before[2] > started - _SETTLED_NS:
            self._fresh.add(path)

    def _recall(self) -> dict[str, tuple[Signature, bytes]]:
        try:
            columns = read_parquet(self._memory).to_pydict()
        except StoreError:  # absent or broken, it only costs hashing again
            return {}
        signatures = zip(*(columns[field] for field in _FIELDS), strict=True)
        entries = zip(signatures, columns["digest"], strict=True)
        return dict(zip(map(os.fsdecode, columns["path"]), entries, strict=True))

    def remember(self) -> None:
        if not self._changed:
            return
        kept = {path: entry for path, entry in self.digests.items() if path not in self._fresh}
        columns = {
            "path": pa.array(map(os.fsencode, kept), pa.binary()),
            "digest": pa.array([digest for _, digest in kept.values()], pa.binary(16)),
        }
        for index, field in enumerate(_FIELDS):
            columns[field] = pa.array([entry[0][index] for entry in kept.values()], pa.int64())
        publish(self._memory, to_parquet(pa.table(columns)))
