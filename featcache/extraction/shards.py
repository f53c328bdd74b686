"""A shard: some items of one stage, with all that a process needs in order to compute them."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np
import pyarrow.compute as pc

from featcache.extraction.jobs import Job
from featcache.features.index import Rows, find_rows, list_commits
from featcache.features.items import ItemTable
from featcache.features.spec import FeatureSpec
from featcache.features.store import Store
from featcache.features.values import Array, ranges
from featcache.media.requests import Request, Span
from featcache.teachers import teacher_of

_BLOCK_JOBS = 4096


@dataclass(frozen=True)
class Shard:
    store: Store
    specs: Mapping[str, FeatureSpec]  # by key, as are `todo` and `rows`
    items: ItemTable
    todo: Mapping[str, Array]
    signatures: Array  # that each item's file must still have
    device: str
    rows: Mapping[str, Rows]  # also of the features that these read
    reads_media: bool

    @classmethod
    def chosen(
        cls,
        store: Store,
        specs: Mapping[str, FeatureSpec],
        items: ItemTable,
        todo: Mapping[str, Array],
        signatures: Array,
        device: str = "auto",
        rows: Mapping[str, Rows] | None = None,
    ) -> "Shard":
        media = any(teacher_of(spec).reads.media for spec in specs.values())
        rows = rows_of(store, specs, items) if rows is None else rows
        return cls(store, specs, items, todo, signatures, device, rows, media)

    @property
    def size(self) -> int:
        """The number of rows to compute."""
        return sum(int(todo.sum()) for todo in self.todo.values())

    def rows_per_item(self) -> Array:
        owners = [self.items.owners(s.subject)[self.todo[key]] for key, s in self.specs.items()]
        return np.bincount(np.concatenate(owners), minlength=len(self.items))

    def places(self, positions: Array) -> dict[str, Array]:
        """By key, where the rows of the items at `positions` are."""
        places = {}
        for spec in _with_inputs(self.specs):
            if spec.per_caption:
                offsets = self.items.offsets(spec.subject)
                starts, counts = offsets[positions], offsets[positions + 1] - offsets[positions]
                places[spec.key] = ranges(starts, counts)
            else:
                places[spec.key] = positions
        return places

    def take(self, positions: Array) -> "Shard":
        places = self.places(positions)
        return replace(
            self,
            items=ItemTable(self.items.table.take(positions)),
            todo={key: todo[places[key]] for key, todo in self.todo.items()},
            signatures=self.signatures[positions],
            rows={key: _some_rows(self.rows[key], at) for key, at in places.items()},
        )

    def committed(self) -> dict[str, Array]:
        """By key, which of the rows to compute have reached the store since it was made."""
        now = rows_of(self.store, self.specs, self.items)
        return {
            key: todo & (now[key].next_generation > self.rows[key].next_generation)
            for key, todo in self.todo.items()
        }

    def request(self, position: int) -> Request:
        """For an item's file, with no frames or sound asked for yet."""
        table = self.items.table
        return Request(
            os.fsdecode(table["path"][position].as_py()),
            span=Span(
                table["start_seconds"][position].as_py(), table["end_seconds"][position].as_py()
            ),
            signature=tuple(self.signatures[position].tolist()),
        )

    def jobs(self) -> Iterator[Job]:
        return self._media_jobs() if self.reads_media else self._stored_jobs()

    def _media_jobs(self) -> Iterator[Job]:
        """By path, so that the spans of one file come together."""
        positions = np.flatnonzero(self.rows_per_item())
        order = pc.sort_indices(self.items.table["path"].take(positions)).to_numpy()
        for position in _each(positions[order]):
            yield Job(position, tuple(key for key, todo in self.todo.items() if todo[position]))

    def _stored_jobs(self) -> Iterator[Job]:
        """Captions go by length, so that a batch holds few different lengths."""
        for key, spec in self.specs.items():
            positions = np.flatnonzero(self.todo[key])
            if spec.per_caption:
                spaces = pc.count_substring(self.items.captions, " ").to_numpy()[positions]
                positions = positions[np.argsort(spaces, kind="stable")]
            yield from (Job(position, (key,)) for position in _each(positions))


def rows_of(store: Store, specs: Mapping[str, FeatureSpec], items: ItemTable) -> dict[str, Rows]:
    """Of the features and of their inputs, from one listing."""
    commits = list_commits(store, specs.values())
    return {spec.key: find_rows(store, spec, items, commits) for spec in _with_inputs(specs)}


def _with_inputs(specs: Mapping[str, FeatureSpec]) -> list[FeatureSpec]:
    every = (each for spec in specs.values() for each in (spec, *spec.inputs.values()))
    return list({each.key: each for each in every}.values())


def _each(positions: Array) -> Iterator[int]:
    for first in range(0, len(positions), _BLOCK_JOBS):
        yield from positions[first : first + _BLOCK_JOBS].tolist()


def _some_rows(rows: Rows, at: Array) -> Rows:
    """With only the segments that they lie in, and the first, which shows the feature's shape."""
    columns: dict[str, Any] = {
        field.name: column.take(at)
        for field in fields(rows)
        if hasattr(column := getattr(rows, field.name), "take")
    }
    segment = columns["segment"]
    used = np.union1d(segment[segment >= 0], np.arange(min(1, len(rows.segments))))
    columns["segment"] = np.where(segment < 0, -1, np.searchsorted(used, segment))
    return replace(rows, **columns, segments=[rows.segments[number] for number in used.tolist()])
