"""The driver's side of the work that is spread: hashing, measuring and computing."""

import os
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from featcache.errors import FeatcacheError
from featcache.extraction.cluster import tasks
from featcache.extraction.cluster.pool import Pool
from featcache.extraction.commits import shape_flaw
from featcache.extraction.computing import StageResult
from featcache.extraction.shards import Shard
from featcache.features.file_hashes import Hashed, hash_files
from featcache.features.values import Array

_FATAL = "its worker died twice while it had only this item"
_OPENING_BYTES = 2**20  # opening a file costs about as much as hashing this
_OPENING_SECONDS = 10.0  # and an item about as much, whatever its length, as this much media
_USUAL_BYTES_A_SECOND = 2e5  # for a file whose header gives no length


def ask_memory(pool: Pool, device: str, rows: int) -> int:
    call = partial(tasks.memory_bytes, device)
    ((_, memory),) = pool.spread(np.ones(1), lambda _: call, coming=rows - 1)
    if memory is None:
        raise FeatcacheError("The workers die as soon as they are given work. See their logs.")
    return int(memory)


def hash_on(
    pool: Pool, paths: pa.Array, sizes: Array
) -> Iterator[tuple[Array, list[Hashed | str]]]:
    for part, results in pool.spread(
        sizes + _OPENING_BYTES, lambda part: partial(hash_files, paths.take(part).to_pylist())
    ):
        yield part, results or [f"{_FATAL.capitalize()}: {os.fsdecode(paths[part[0]].as_py())}"]


def compute_on(pool: Pool, whole: Shard, advance: Callable[[int], None]) -> StageResult:
    positions = np.flatnonzero(whole.rows_per_item())
    if whole.reads_media:
        positions, weights = _by_duration(pool, whole, positions)
    else:
        weights = whole.rows_per_item()[positions]
    tally = _Tally(whole, positions)
    for part, result in pool.spread(
        weights,
        lambda part: partial(tasks.compute_shard, whole.take(positions[part]), tally.total.shapes),
        tally.left_of,
        lambda: advance(min(tally.done + pool.under_way, tally.size)),
    ):
        tally.add(part, result)
    return tally.result()


def _by_duration(pool: Pool, whole: Shard, positions: Array) -> tuple[Array, Array]:
    """The items, longest first and with the spans of a file together, and their weights."""
    table = whole.items.table.select(["path", "start_seconds", "end_seconds"]).take(positions)
    paths = table["path"].combine_chunks().dictionary_encode()
    files, ends = paths.indices.to_numpy(), table["end_seconds"].fill_null(-1).to_numpy()
    lengths = np.zeros(len(paths.dictionary))
    open_ended = np.unique(files[ends < 0])
    lengths[open_ended] = _durations(pool, paths.dictionary.take(open_ended))
    by_size = whole.signatures[positions, 0] / _USUAL_BYTES_A_SECOND
    ends = np.where(ends >= 0, ends, np.where(lengths[files] > 0, lengths[files], by_size))
    weights = _OPENING_SECONDS + np.maximum(
        0, ends - table["start_seconds"].fill_null(0).to_numpy()
    )
    longest = np.zeros(len(lengths))
    np.maximum.at(longest, files, weights)
    order = np.lexsort((files, -longest[files]))
    return positions[order], weights[order]


def _durations(pool: Pool, paths: pa.Array) -> Array:
    known_paths, known = pool.durations
    at = pc.index_in(paths, known_paths).fill_null(-1).to_numpy()
    seconds: Array = np.append(known, 0.0)[at]
    new = np.flatnonzero(at < 0)
    for part, found in pool.spread(
        np.ones(len(new)), lambda part: partial(tasks.durations, paths.take(new[part]).to_pylist())
    ):
        seconds[new[part]] = found or 0.0
    pool.durations = (
        pa.concat_arrays([known_paths, paths.take(new)]),
        np.append(known, seconds[new]),
    )
    return seconds


class _Tally:
    """The shards' results as one, by positions in the whole stage."""

    def __init__(self, whole: Shard, positions: Array) -> None:
        self._whole, self._positions = whole, positions
        self.total, self.size, self.done = StageResult(), whole.size, 0
        self._written = {key: np.zeros_like(todo) for key, todo in whole.todo.items()}

    def left_of(self, part: Array) -> Array:
        """The store says what a lost worker finished."""
        positions = self._positions[part]
        places = self._whole.places(positions)
        for key, committed in self._whole.take(positions).committed().items():
            self._note(key, places[key][committed])
        return part[self._whole.take(positions).rows_per_item() > 0]

    def _note(self, key: str, rows: Array) -> None:
        self._written[key][rows], self._whole.todo[key][rows] = True, False
        self.done += len(rows)

    def add(self, part: Array, result: StageResult | None) -> None:
        places, total = self._whole.places(self._positions[part]), self.total
        if result is None:
            todo = self._whole.todo
            rows = [(k, int(at)) for k in todo for at in np.flatnonzero(todo[k][places[k]])]
            result = StageResult(faults=dict.fromkeys(rows, _FATAL))
        for key, written in result.written.items():
            self._note(key, places[key][written])
        for (key, row), fault in result.faults.items():
            total.faults[key, int(places[key][row])] = fault
        self.done += len(result.faults)
        total.times.add(result.times)
        for key, shape in result.shapes.items():
            spec, usual = self._whole.specs[key], total.shapes.get(key) or shape
            total.shapes[key] = usual
            if shape and usual and (flaw := shape_flaw(spec, shape, usual)):
                raise FeatcacheError(f"{spec.teacher} gave values that {flaw}.")

    def result(self) -> StageResult:
        self.total.written = {key: np.flatnonzero(each) for key, each in self._written.items()}
        return self.total
