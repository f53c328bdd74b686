"""Taking a stage's results into the store, often enough that a kill loses little."""

import time
from array import array
from collections.abc import Mapping
from typing import Any

import numpy as np

from featcache.errors import FeatcacheError
from featcache.extraction.jobs import Result
from featcache.extraction.shards import Shard
from featcache.features.index import Rows
from featcache.features.outcomes import NOT_STORED
from featcache.features.spec import FeatureSpec
from featcache.features.values import Fields
from featcache.features.writer import FeatureWriter, Row

# The wait doubles, so a short run keeps its progress and a long one makes few files.
FIRST_COMMIT_SECONDS, _LONGEST_WAIT_SECONDS = 2.0, 40.0


Shape = tuple[np.dtype[Any], tuple[int, ...]]  # of a row, less the axis that may vary


class Committer:
    def __init__(
        self, shard: Shard, shapes: Mapping[str, Shape | None] = {}, early: bool = True
    ) -> None:
        """`shapes` were seen by other workers. Without `early`, the first wait is the longest."""
        self._items, self._specs, self._rows = shard.items, shard.specs, shard.rows
        specs = shard.specs.items()
        self._writers = {key: FeatureWriter(shard.store, spec) for key, spec in specs}
        self._fingerprints = {key: shard.items.fingerprints(spec.subject) for key, spec in specs}
        self._wait_seconds = FIRST_COMMIT_SECONDS if early else _LONGEST_WAIT_SECONDS
        self._last_commit = time.monotonic()
        self.written = {key: array("q") for key, _ in specs}  # positions
        self.faults: dict[tuple[str, int], str] = {}  # passing faults, by key and position
        self.shapes = {key: _stored_shape(shard.rows[key]) or shapes.get(key) for key, _ in specs}
        self.seconds = 0.0

    def add(self, result: Result) -> None:
        key, position, outcome, fields = result
        if outcome.status in NOT_STORED:
            self.faults[key, position] = outcome.reason
            return
        if fields is not None and (flaw := self._flaw(key, fields)):
            spec = self._specs[key]
            item_id = self._items[self._items.owners(spec.subject)[position]].id
            raise FeatcacheError(
                f"{spec.teacher} gave values for {item_id!r} that {flaw}. Finished items are kept."
            )
        rows, fingerprint = self._rows[key], self._fingerprints[key][position].as_py()
        generation, inputs = (
            int(rows.next_generation[position]),
            int(rows.inputs_checksum[position]),
        )
        self._writers[key].add(Row(fingerprint, outcome, fields, generation, inputs))
        self.written[key].append(position)

    def _flaw(self, key: str, fields: Fields) -> str | None:
        for each in fields.values():
            if each.dtype.kind == "f" and not np.isfinite(each).all():
                return f"are not finite in {each.dtype}. Check the model's weights"
        values, fixed = fields["values"], self._specs[key].kind == "fixed"
        shape = values.dtype, values.shape if fixed else values.shape[1:]
        usual = self.shapes[key] = self.shapes[key] or shape
        return shape_flaw(self._specs[key], shape, usual)

    def commit_if_due(self) -> None:
        waited = time.monotonic() - self._last_commit >= self._wait_seconds
        if any(writer.is_full or (waited and len(writer)) for writer in self._writers.values()):
            self._wait_seconds = min(2 * self._wait_seconds, _LONGEST_WAIT_SECONDS)
            self.commit()

    def commit(self) -> None:
        started = time.monotonic()
        for writer in self._writers.values():
            writer.commit()
        self._last_commit = time.monotonic()
        self.seconds += self._last_commit - started


def shape_flaw(spec: FeatureSpec, shape: Shape, usual: Shape) -> str | None:
    if shape == usual:
        return None
    fixed = spec.kind == "fixed"
    was, now = (f"{dtype} {['n'] * (not fixed) + list(sides)}" for dtype, sides in (usual, shape))
    advice = "; for a first axis that varies, declare output='ragged'" if fixed else ""
    return f"are {now}, where its others are {was}{advice}".replace("'n'", "n")


def _stored_shape(rows: Rows) -> Shape | None:
    if not rows.segments:
        return None
    layout = rows.segments[0].layout["values"]
    return np.dtype(layout["dtype"]), tuple(layout["shape"][1:])
