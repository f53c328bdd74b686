"""What a store's datasets, leases and pins need, or have needed since some moment."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from featcache.features.catalog import DatasetHistory, Entry, dataset_names
from featcache.features.leases import leases, pins
from featcache.features.snapshot import recorded_snapshot
from featcache.features.spec import FeatureSpec
from featcache.features.store import Store


@dataclass
class Needs:
    features: set[str] = field(default_factory=set)  # keys, needed with all their present rows
    tables: set[str] = field(default_factory=set)
    entries: set[Path] = field(default_factory=set)
    snapshots: set[str] = field(default_factory=set)
    commits: dict[str, set[str]] = field(default_factory=lambda: defaultdict(set))  # by key
    unfinished: set[str] = field(default_factory=set)  # keys of builds that never took their name

    def add_datasets(self, store: Store, since: float, keep_unfinished: bool) -> None:
        for name in dataset_names(store):
            files = DatasetHistory(store, name).files
            old = {path: entry for path, entry in files.items() if modified(path) < since}
            for path in files.keys() - old.keys():
                self.tables.add(files[path].table)
                self._add(path, files[path].bindings.values())
            for some in (old, files):
                finished = {path: entry for path, entry in some.items() if entry.complete}
                self._add_ruling(some if keep_unfinished else finished or some)
            for path, spec in _unfinished(files):
                if keep_unfinished and spec.key not in self.features:
                    self.unfinished.add(spec.key)
                if keep_unfinished:
                    self._add(path, [spec])

    def _add(self, entry: Path, specs: Iterable[FeatureSpec]) -> None:
        self.entries.add(entry)
        self.features.update(read.key for spec in specs for read in spec.closure())

    def _add_ruling(self, files: Mapping[Path, Entry]) -> None:
        """The entries that give the table and each recipe's names, and the last one."""
        by_precedence = sorted(files, key=lambda path: files[path].complete)
        for path in (*by_precedence[-1:], *list(files)[-1:]):
            self.entries.add(path)
            self.tables.add(files[path].table)
        ruling = {
            (files[path].recipe, name): (path, spec)
            for path in by_precedence
            for name, spec in files[path].bindings.items()
        }
        for path, spec in ruling.values():
            self._add(path, [spec])

    def add_snapshots(self, store: Store, since: float) -> None:
        self.snapshots = {id for id, expiry in leases(store).items() if expiry >= since}
        self.snapshots |= {pin.snapshot for pin in pins(store).values()}
        for snapshot_id in self.snapshots:
            record = recorded_snapshot(store, snapshot_id).record
            self.tables.add(record.table)
            for key, commits in record.commits.items():
                self.commits[key].update(commits)


def _unfinished(files: Mapping[Path, Entry]) -> Iterable[tuple[Path, FeatureSpec]]:
    """Features that an extraction started on, and that none has finished since."""
    started: dict[str, tuple[Path, FeatureSpec]] = {}
    for path, entry in files.items():
        for spec in entry.bindings.values():
            if entry.complete:
                started.pop(spec.key, None)
            else:
                started[spec.key] = path, spec
    return started.values()


def modified(path: Path) -> float:
    """What another process has just removed counts as new, so nothing is decided by it."""
    try:
        return path.lstat().st_mtime
    except FileNotFoundError:
        return float("inf")
