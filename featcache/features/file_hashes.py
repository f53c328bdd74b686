"""Hashing many files, and not hashing them again."""

import os
import stat
import time
from array import array
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from featcache.errors import StoreError
from featcache.features.durable import publish
from featcache.features.fingerprints import Signature, digest_file, signature
from featcache.features.parquet import read_parquet, to_parquet
from featcache.features.values import Array

# File times tick coarsely: a file this fresh could change again and keep its signature.
_SETTLED_NS = 2 * 10**9
_FIELDS = ("size", "mtime_ns", "ctime_ns", "inode")
_DIGEST = pa.binary(16)
_BLOCK_FILES, _BLOCK_BYTES, _THREADS = 4096, 2**31, 8
_SLOW_SECONDS = 2e-4  # a file; threads only get in each other's way on quicker ones


class Hashed(NamedTuple):
    signature: Signature
    digest: bytes
    settled: bool


# From paths and their sizes to lists of positions among them, each with what `hash_files` gives.
Spread = Callable[[pa.Array, Array], Iterator[tuple[Array, list[Hashed | str]]]]


def encoded(paths: Iterable[str]) -> pa.Array:
    """As bytes, because a file's name need not be UTF-8."""
    joined = pa.array([os.fsencode("\0".join([*paths, ""]))], pa.binary())
    return pc.split_pattern(joined, "\0").flatten()[:-1]


def hash_files(paths: list[bytes]) -> list[Hashed | str]:
    """For each, its digest or else what went wrong."""
    results: list[Hashed | str] = []
    started = time.perf_counter()
    for path in paths:
        results.append(_hash(path))
        if time.perf_counter() - started > _SLOW_SECONDS * (len(results) + 50):
            break
    threads = ThreadPoolExecutor(_THREADS)
    try:
        return results + list(threads.map(_hash, paths[len(results) :]))
    finally:
        threads.shutdown(wait=False, cancel_futures=True)


def _hash(name: bytes) -> Hashed | str:
    path, started = os.fsdecode(name), time.time_ns()
    try:
        info = os.stat(path)
        if not stat.S_ISREG(info.st_mode):
            return f"Not a file: {path}"
        digest = digest_file(path)
        if signature(os.stat(path)) != signature(info):
            return f"Still being written: {path}"
    except OSError as error:
        return f"{error.strerror}: {path}"
    return Hashed(signature(info), digest, info.st_ctime_ns <= started - _SETTLED_NS)


def hash_here(paths: pa.Array, sizes: Array) -> Iterator[tuple[Array, list[Hashed | str]]]:
    blocks = np.cumsum(sizes + _BLOCK_BYTES // _BLOCK_FILES) // _BLOCK_BYTES
    for part in np.split(np.arange(len(paths)), np.flatnonzero(np.diff(blocks)) + 1):
        yield part, hash_files(paths.take(part).to_pylist())


class FileHashes:
    """Digests of files, remembered in `memory` for as long as their signatures hold.

    After `look_up`, `signatures`, `found` and `values` are in the order of the paths.
    """

    def __init__(self, memory: Path) -> None:
        self._memory = memory
        self.faults: dict[str, str] = {}  # by path
        self._changed = False

    def look_up(
        self,
        paths: "Iterable[str] | pa.Array",
        on_hashed: Callable[[int, int], None] = lambda done, of: None,
        spread: Spread = hash_here,
    ) -> None:
        """Only new and changed files are read. An Arrow array must hold distinct paths."""
        self._paths = paths if isinstance(paths, pa.Array) else encoded(dict.fromkeys(paths))
        self.signatures = self._stat()
        self._digests = np.zeros((len(self._paths), 16), np.uint8)
        self.found = np.zeros(len(self._paths), bool)
        # What the tasks of a job array found, each of its own share.
        self._parts = sorted(self._memory.parent.glob(f"{self._memory.stem}.*.parquet"))
        self._recall([*self._parts, self._memory])
        self._settled = self.found.copy()
        unknown = np.flatnonzero(~self.found & (self.signatures[:, 0] >= 0))
        self._changed = bool(self._parts)
        if not len(unknown):
            return
        done = 0
        for part, results in spread(self._paths.take(unknown), self.signatures[unknown, 0]):
            self._note(unknown[part], results)
            done += len(part)
            on_hashed(done, len(unknown))

    def _stat(self) -> Array:
        numbers = array("q")
        for first in range(0, len(self._paths), _BLOCK_FILES):
            block: list[int] = []
            for path in self._paths[first : first + _BLOCK_FILES].to_pylist():
                try:
                    block += signature(os.stat(path))
                except OSError as error:
                    self.faults[os.fsdecode(path)] = f"{error.strerror}: {os.fsdecode(path)}"
                    block += [-1] * len(_FIELDS)
            numbers.fromlist(block)
        return np.frombuffer(numbers, np.int64).reshape(-1, len(_FIELDS))

    def _recall(self, files: list[Path]) -> None:
        tables = []
        for file in files:
            try:
                tables.append(read_parquet(file))
            except StoreError:  # absent or broken, it only costs hashing again
                continue
        if not (len(self._paths) and sum(map(len, tables))):
            return
        table = pa.concat_tables(tables).combine_chunks()
        same = np.ones(len(self._paths), bool)
        if not table["path"].chunk(0).equals(self._paths):
            at = pc.index_in(self._paths, table["path"].chunk(0))
            same, table = np.array(at.is_valid()), table.drop_columns("path").take(at.fill_null(0))
        for index, field in enumerate(_FIELDS):
            same &= table[field].to_numpy() == self.signatures[:, index]
        digests = np.frombuffer(table["digest"].chunk(0).buffers()[1], np.uint8, 16 * len(same))
        np.multiply(digests.reshape(-1, 16), same[:, None], out=self._digests)
        self.found = same

    def _note(self, positions: Array, results: list[Hashed | str]) -> None:
        good = np.array([not isinstance(result, str) for result in results], bool)
        for number in np.flatnonzero(~good):
            self.faults[os.fsdecode(self._paths[positions[number]].as_py())] = str(results[number])
        if good.any():
            at, hashed = positions[good], (each for each in results if not isinstance(each, str))
            self.signatures[at], digests, self._settled[at] = zip(*hashed, strict=True)
            self._digests[at] = np.frombuffer(b"".join(digests), np.uint8).reshape(-1, 16)
            self.found[at], self._changed = True, True

    @property
    def values(self) -> pa.Array:
        """The digests; null where there is a fault."""
        buffers = [pa.array(self.found).buffers()[1], pa.py_buffer(self._digests)]
        return pa.Array.from_buffers(_DIGEST, len(self.found), buffers)

    @property
    def digests(self) -> dict[str, tuple[Signature, bytes]]:
        """By path, for a few files."""
        entries = zip(map(tuple, self.signatures.tolist()), self.values.to_pylist(), strict=True)
        paths = map(os.fsdecode, self._paths.to_pylist())
        return {path: entry for path, entry in zip(paths, entries, strict=True) if entry[1]}

    def remember(self, part: int | None = None) -> None:
        """`part` numbers a share of the files, which is kept beside the others."""
        if not self._changed:
            return
        columns = {"path": self._paths, "digest": self.values}
        columns |= dict(zip(_FIELDS, self.signatures.T, strict=True))
        file = self._memory if part is None else self._memory.with_suffix(f".{part}.parquet")
        publish(file, to_parquet(pa.table(columns).filter(self._settled)))
        self._changed = False
        for merged in self._parts if part is None else ():
            merged.unlink(missing_ok=True)
