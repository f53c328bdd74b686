"""A dataset's table and the exact commits of its features: a view that no later run changes."""

import contextlib
import json
import os
import time
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

from featcache.datasets.dataset import Item
from featcache.errors import AbsentError, InputError, unknown
from featcache.features.catalog import choose_dataset, table_path
from featcache.features.durable import publish
from featcache.features.fingerprints import digest_json
from featcache.features.index import find_rows, list_commits
from featcache.features.items import ItemTable
from featcache.features.parquet import read_parquet
from featcache.features.reader import Feature
from featcache.features.spec import FeatureSpec, Record
from featcache.features.store import Store

LEASE_SECONDS = 7 * 24 * 3600


class SnapshotRecord(Record):
    dataset: str
    table: str
    bindings: dict[str, FeatureSpec]
    commits: dict[str, list[str]]  # by feature key


class Snapshot:
    def __init__(self, store: Store, record: SnapshotRecord) -> None:
        self.store, self.record = store, record
        self._features: dict[str, Feature] = {}

    def __reduce__(self) -> tuple[type["Snapshot"], tuple[Store, SnapshotRecord]]:
        return Snapshot, (self.store, self.record)

    def __repr__(self) -> str:
        return f"<snapshot of {self.name!r}: {len(self)} items; {', '.join(self.features)}>"

    @cached_property
    def id(self) -> str:
        """Pass it as `snapshot=` to open this very view again."""
        return digest_json(self.record.model_dump())[:20]

    @property
    def name(self) -> str:
        return self.record.dataset

    @property
    def features(self) -> list[str]:
        return list(self.record.bindings)

    def made_by(self, teacher: str) -> list[str]:
        """The names of that teacher's features, the one named after it first."""
        names = [name for name, spec in self.record.bindings.items() if spec.teacher == teacher]
        return sorted(names, key=lambda name: name != teacher)

    @cached_property
    def items(self) -> ItemTable:
        return ItemTable(read_parquet(table_path(self.store, self.record.table)))

    @property
    def ids(self) -> list[str]:
        return list(self.items.ids)

    def item(self, item_id: str) -> Item:
        """The item's path, span, split, label, captions and text."""
        if item_id not in self.items.positions:
            raise AbsentError(f"The dataset has no item {item_id!r}.")
        return self.items[self.items.positions[item_id]]

    def __len__(self) -> int:
        return len(self.items)

    def __iter__(self) -> Iterator[str]:
        return iter(self.record.bindings)

    def __getitem__(self, name: str) -> Feature:
        if name not in self.record.bindings:
            if branches := [each for each in self.features if each.startswith(f"{name}.")]:
                raise AbsentError(f"{name!r} fans out. Choose from: {', '.join(branches)}.")
            raise AbsentError(unknown("feature", name, self.features) + " Or extract it first.")
        if name not in self._features:
            self._features[name] = self.read(name, self.record.bindings[name])
        return self._features[name]

    def read(self, name: str, spec: FeatureSpec) -> Feature:
        """A bound feature, or one that a bound feature was derived from."""
        rows = find_rows(self.store, spec, self.items, self.record.commits)
        return Feature(name, spec, self.items, rows, self.store)

    def take_lease(self) -> None:
        """Record that this view is in use. The record's modification time is when that expires."""
        path = _record_path(self.store, self.id)
        expiry = time.time() + LEASE_SECONDS
        with contextlib.suppress(OSError):  # a read-only store is opened without one
            if not path.exists():
                publish(path, self.record.model_dump_json().encode())
            os.utime(path, (expiry, expiry))

    def pin(self, holder: str) -> bool:
        """Keep this view whole until `unpin`. False if the store is read-only."""
        self.take_lease()
        pin = json.dumps({"snapshot": self.id, "holder": holder}).encode()
        try:
            publish(self.store.root / "pins" / f"{digest_json([self.id, holder])[:20]}.json", pin)
        except OSError:
            return False
        return True


def open_snapshot(
    store: str | Path,
    name: str | None = None,
    *,
    recipe: str | None = None,
    snapshot: str | None = None,
) -> Snapshot:
    """Open a dataset of a store as it is now.

    `name` picks among several datasets, `recipe` picks the features that one recipe named, and
    `snapshot` is the `id` of a view opened earlier.
    """
    root = Store.existing(store)
    if snapshot is None:
        opened = current_snapshot(root, name, recipe)
    elif snapshot.isalnum() and _record_path(root, snapshot).exists():
        record = SnapshotRecord.model_validate_json(_record_path(root, snapshot).read_bytes())
        opened = Snapshot(root, record)
    else:
        raise InputError(f"{store} has no snapshot {snapshot!r}.")
    opened.take_lease()
    return opened


def current_snapshot(store: Store, name: str | None, recipe: str | None = None) -> Snapshot:
    history = choose_dataset(store, name)
    assert history.current is not None
    bindings = history.bindings(recipe)
    if recipe is not None and not bindings:
        raise InputError(unknown("recipe", recipe, {e.recipe for e in history.entries if e.recipe}))
    record = SnapshotRecord(
        dataset=history.name,
        table=history.current.table,
        bindings=bindings,
        commits=list_commits(store, bindings.values()),
    )
    return Snapshot(store, record)


def _record_path(store: Store, snapshot_id: str) -> Path:
    return store.root / "snapshots" / f"{snapshot_id}.json"
