"""A dataset's table and the exact commits of its features: a view that no later run changes."""

import contextlib
import json
import time
from collections.abc import Iterable, Iterator
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic import ValidationError

from featcache.datasets.dataset import Item
from featcache.errors import AbsentError, InputError, StoreError, unknown
from featcache.features.catalog import DatasetHistory, choose_dataset, read_table, table_path
from featcache.features.commits import commit_path
from featcache.features.durable import VanishedError
from featcache.features.fingerprints import digest_json
from featcache.features.index import list_commits, read_logs
from featcache.features.items import ItemTable
from featcache.features.leases import Pin, add_pin, lease, lease_expiry, record_path
from featcache.features.reader import Feature
from featcache.features.running import wait_for_gc
from featcache.features.spec import FeatureSpec, Record
from featcache.features.store import Store

if TYPE_CHECKING:
    from featcache.features.loader import Loader


class SnapshotRecord(Record):
    dataset: str
    table: str
    bindings: dict[str, FeatureSpec]
    commits: dict[str, list[str]]  # by feature key, of the bound features and of all they read

    def covers(self, earlier: "SnapshotRecord") -> bool:
        """Whether all that `earlier` needs is still part of this one."""
        return (self.table, self.bindings) == (earlier.table, earlier.bindings) and all(
            set(commits) <= set(self.commits[key]) for key, commits in earlier.commits.items()
        )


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
        return digest_json(json.loads(self.record.model_dump_json()))[:20]

    @property
    def name(self) -> str:
        return self.record.dataset

    @property
    def history(self) -> DatasetHistory:
        """As it is now."""
        return DatasetHistory(self.store, self.name)

    @property
    def features(self) -> list[str]:
        return list(self.record.bindings)

    def made_by(self, teacher: str) -> list[str]:
        """The names of that teacher's features, the one named after it first."""
        names = [name for name, spec in self.record.bindings.items() if spec.teacher == teacher]
        return sorted(names, key=lambda name: name != teacher)

    @cached_property
    def items(self) -> ItemTable:
        return read_table(self.store, self.record.table)

    @property
    def ids(self) -> list[str]:
        return list(self.items.ids)

    def item(self, item_id: str) -> Item:
        """The item's path, span, split, label, captions and text."""
        if (position := self.items.position(item_id)) < 0:
            raise AbsentError(f"The dataset has no item {item_id!r}.")
        return self.items[position]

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
        logs = read_logs(self.store, spec, self.record.commits)
        return Feature(name, spec, self.items, logs, self.store)

    def loader(self, features: str | Iterable[str], *args: Any, **options: Any) -> "Loader":
        """Torch batches with masks. The options are those of `Loader`."""
        from featcache.features.loader import Loader

        return Loader(self, features, *args, **options)

    def take_lease(self) -> None:
        """Keep this view from `gc` for a week. A read-only store is opened without a lease."""
        expiry, record = lease_expiry(self.store, self.id), self.record.model_dump_json().encode()
        with contextlib.suppress(OSError):
            lease(self.store, self.id, record)
            if 0 < expiry < time.time():  # a gc may be removing the record as lapsed
                wait_for_gc(self.store)
                lease(self.store, self.id, record)

    def renew(self) -> None:
        """Take a lease on a view that may be old, and fail if `gc` has had some of it."""
        unrecorded = not lease_expiry(self.store, self.id)
        self.take_lease()
        if unrecorded:
            wait_for_gc(self.store)
        paths = [table_path(self.store, self.record.table)]
        for key, commits in self.record.commits.items():
            paths += [commit_path(self.store.feature_folder(key), each) for each in commits]
        if gone := next((path for path in paths if not path.exists()), None):
            raise VanishedError(
                f"The snapshot {self.id} has lost {gone}. Open the store as it is now."
            )

    def pin(self, holder: str) -> bool:
        """Keep this view whole until `unpin`. False if the store is read-only."""
        self.renew()
        if not record_path(self.store, self.id).exists():
            return False
        try:
            add_pin(self.store, Pin(snapshot=self.id, holder=holder))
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
    if snapshot is not None:
        if not (snapshot.isalnum() and record_path(root, snapshot).exists()):
            raise InputError(f"{store} has no snapshot {snapshot!r}.")
        opened = recorded_snapshot(root, snapshot)
        opened.renew()
        return opened
    opened = current_snapshot(root, name, recipe)
    while True:
        # gc reads the leases last, so one taken while its view is still current is seen.
        opened.take_lease()
        latest = current_snapshot(root, opened.name, recipe)
        if latest.record.covers(opened.record):
            return opened
        opened = latest


def recorded_snapshot(store: Store, snapshot_id: str) -> Snapshot:
    path = record_path(store, snapshot_id)
    with contextlib.suppress(OSError, ValidationError):
        found = Snapshot(store, SnapshotRecord.model_validate_json(path.read_bytes()))
        if found.id == snapshot_id:
            return found
    raise StoreError(f"Cannot read the snapshot {path}. Restore it, or unpin and delete it.")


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
