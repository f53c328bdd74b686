"""One feature of a snapshot, read by item id."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np

from featcache.errors import AbsentError, InputError
from featcache.features.commits import Log
from featcache.features.gathering import Gatherer
from featcache.features.index import Rows, rows_in
from featcache.features.items import ItemTable
from featcache.features.outcomes import WITH_VALUE, Outcome, Status, worst
from featcache.features.spec import FeatureSpec
from featcache.features.store import Store
from featcache.features.values import Array, Fields, to_value


class Feature:
    """Values are copies. For a feature of captions, an item has one for each of its captions."""

    def __init__(
        self, name: str, spec: FeatureSpec, items: ItemTable, logs: Mapping[str, Log], store: Store
    ) -> None:
        self.name, self.spec = name, spec
        self._items, self._logs, self._store = items, logs, store

    @cached_property
    def rows(self) -> Rows:
        rows = rows_in(self._logs, self.spec, self._items)
        rows.check(np.arange(0))  # so that workers forked later share what is checked
        return rows

    @cached_property
    def _offsets(self) -> Array:
        return self._items.offsets(self.spec.subject)

    @cached_property
    def _has_value(self) -> Array:
        return self.rows.where(*WITH_VALUE)

    def _narrowed(self, ids: Sequence[str]) -> "Feature | None":
        """The first few reads of a large dataset look up only their own items."""
        if "rows" not in vars(self) and (few := self._items.few(ids)):
            return Feature(self.name, self.spec, few, self._logs, self._store)
        return None

    def __repr__(self) -> str:
        return f"<feature {self.name!r}: {self._has_value.sum()} {self.spec.kind} values>"

    def __contains__(self, item_id: str) -> bool:
        """Whether the item has a value, damaged or not."""
        return self._items.position(item_id) >= 0 and self._outcome(item_id).status in WITH_VALUE

    def __getitem__(self, item_id: str) -> Any:
        if narrowed := self._narrowed([item_id]):
            return narrowed[item_id]
        positions = self._valued(item_id)
        values = [to_value(self.spec.kind, partial(self.rows.field, at)) for at in positions]
        if not self.spec.per_caption:
            return values[0]
        return self.gather(np.array(positions)) if self.spec.kind == "fixed" else values

    def status(self, item_id: str) -> str:
        return self._outcome(item_id).status.value

    def reason(self, item_id: str) -> str:
        """Why the status is not "ok"."""
        return self._outcome(item_id).reason

    def fields(self, item_id: str) -> Any:
        """All the arrays kept for the item, by name, such as "values" and "token_ids"."""
        rows = [self.rows.fields(position) for position in self._valued(item_id)]
        return rows if self.spec.per_caption else rows[0]

    @cached_property
    def constants(self) -> Fields:
        """The teacher's float32 output for inputs that stand for nothing, such as padding."""
        path = self._store.constants_path(self.spec.key)
        if not path.exists():
            return {}
        with np.load(path) as arrays:
            return dict(arrays)

    def times_seconds(self, item_id: str) -> Array:
        """When each of the item's frames or windows starts, from the file's first frame."""
        fields = self.rows.fields(self._valued(item_id)[0])
        if "times_seconds" not in fields:
            raise InputError(f"{self.name!r} keeps no value for each frame or window, so no times.")
        return fields["times_seconds"]

    def take(self, ids: Iterable[str]) -> Any:
        """One array [len(ids), ...] if every item's value has the same shape, else a list."""
        ids = [ids] if isinstance(ids, str) else list(ids)
        if narrowed := self._narrowed(ids):
            return narrowed.take(ids)
        if self.spec.kind != "fixed" or self.spec.per_caption:
            return [self[item_id] for item_id in ids]
        positions = self._items.locate(ids)
        for index in np.flatnonzero((positions < 0) | ~self._has_value[positions]):
            self._valued(ids[index])
        return self.gather(positions)

    def gather(self, positions: Array) -> Array:
        """The fixed values at `positions` of `rows`, all of which must have one."""
        gather = self._gatherer
        assert self._all_have_values or self._has_value[positions].all()
        return gather(positions)

    @cached_property
    def _all_have_values(self) -> bool:
        return bool(self._has_value.all())

    @cached_property
    def _gatherer(self) -> Gatherer:
        if not self.rows.segments:
            raise AbsentError(f"{self.name!r} has no values yet.")
        return Gatherer(self.rows)

    def _positions(self, item_id: str) -> range:
        position = self._items.position(item_id)
        if position < 0:
            raise AbsentError(
                f"The dataset has no item {item_id!r}. Its ids look like {self._items.ids[0]!r}."
            )
        return range(self._offsets[position], self._offsets[position + 1])

    def _outcome(self, item_id: str) -> Outcome:
        outcomes = [self.rows.outcome(position) for position in self._positions(item_id)]
        if not outcomes:
            return Outcome(Status.NO_CAPTION, "the dataset gives it no caption")
        return worst(outcomes)

    def _valued(self, item_id: str) -> range:
        positions = self._positions(item_id)
        if not positions or not self._has_value[positions.start : positions.stop].all():
            status, reason = self._outcome(item_id)
            raise AbsentError(f"{item_id!r} has no {self.name} value ({status}): {reason}")
        return positions
