"""Checking every row that can be read against its checksum, and withdrawing those that fail."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import numpy as np

from featcache.errors import StoreError
from featcache.features.catalog import DatasetHistory, dataset_names, table_path
from featcache.features.commits import (
    Log,
    all_commits,
    commit_path,
    live_commits,
    lost_commits,
    spare_path,
)
from featcache.features.durable import DamagedError, VanishedError, publish, read_sealed, set_aside
from featcache.features.leases import pins
from featcache.features.running import running
from featcache.features.snapshot import recorded_snapshot
from featcache.features.store import Store
from featcache.features.values import Array
from featcache.features.writer import withdraw
from featcache.progress import progress_bar


@dataclass(frozen=True)
class Damage:
    path: str  # within the store
    problem: str
    rows: int = 0
    repaired: bool = False  # the next extract makes it again


@dataclass
class Verification:
    store: str
    damaged: bool = False
    features: int = 0
    rows: int = 0
    recomputed: int = 0
    damage: list[Damage] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def add(self, path: Path, problem: str, rows: int = 0, repaired: bool = False) -> None:
        self.damaged = True
        self.damage.append(Damage(str(path.relative_to(self.store)), problem, rows, repaired))


def verify(store: str | Path, *, repair: bool = False, progress: bool = False) -> Verification:
    """With `repair`, what is damaged becomes pending, so the next extraction computes it."""
    root = Store.existing(store)
    if repair:
        root.check_writable()
    verifier = _Verifier(root, repair)
    try:
        with running(root, "verify"):
            verifier.check_catalog()
            for key in root.feature_keys():
                with progress_bar(key, progress) as advance:
                    verifier.check_feature(key, advance)
            verifier.check_pins()
    except OSError as error:
        raise StoreError(f"Cannot verify {root.root}: {error}.") from error
    return verifier.result


class _Verifier:
    def __init__(self, store: Store, repair: bool) -> None:
        self._store, self._repair, self.result = store, repair, Verification(str(store.root))
        self._sound: dict[Path, Array] = {}  # by segment: the rows that have passed

    def _check_file(self, path: Path, what: str) -> bool:
        try:
            read_sealed(path)
        except DamagedError:
            if self._repair:
                set_aside(path)
            self.result.add(path, f"this {what} differs from its checksum", repaired=self._repair)
            return False
        except VanishedError:  # collected since it was listed
            return False
        return True

    def _restore_from_spares(self, folder: Path) -> None:
        lost = lost_commits(folder)
        for commit_id in (*lost, *all_commits(folder)):
            path, spare = commit_path(folder, commit_id), spare_path(folder, commit_id)
            with contextlib.suppress(DamagedError, VanishedError):  # it has no sound copy
                content = read_sealed(spare).to_pybytes()
                if self._repair and (commit_id in lost or not _is_sound(path)):
                    publish(path, content)
                    self.result.add(path, "this commit was restored from its copy", repaired=True)
            if commit_id in lost and not path.exists():
                if self._repair:
                    set_aside(spare)
                self.result.add(path, "this commit is missing", repaired=self._repair)

    def check_catalog(self) -> None:
        entries = sorted(self._store.root.glob("datasets/*/[0-9]*.json"))
        sound = [self._check_file(path, "catalogue entry") for path in entries]
        if all(sound) or self._repair:
            for name in dataset_names(self._store):
                if current := DatasetHistory(self._store, name).current:
                    if not (path := table_path(self._store, current.table)).exists():
                        self.result.add(path, "this table is missing", repaired=self._repair)
                    self._check_file(path, "table")

    def check_feature(self, key: str, advance: Callable[[int, int], None]) -> None:
        folder, sound = self._store.feature_folder(key), dict[str, bool]()
        self._restore_from_spares(folder)
        # Setting a merged commit aside brings back those that it replaced.
        while new := [each for each in live_commits(folder) if each not in sound]:
            sound |= {each: self._check_file(commit_path(folder, each), "commit") for each in new}
        log = Log.read(folder, [each for each in sound if sound[each]]).winners()
        self.result.features += 1
        self.result.rows += int((log.column("segment").to_numpy() >= 0).sum())
        found = list(self._damaged_rows(log, advance))
        if found and self._repair:
            bad = log.table.take(np.concatenate([positions for _, _, positions in found]))
            withdraw(self._store, key, bad["fingerprint"], bad["generation"].to_numpy() + 1)
        for path, problem, positions in found:
            self.result.add(path, problem, len(positions), self._repair)

    def _damaged_rows(
        self, log: Log, advance: Callable[[int, int], None] = lambda done, of: None
    ) -> Iterator[tuple[Path, str, Array]]:
        rows = log.column("row").to_numpy()
        for number, positions in enumerate(log.by_segment()):
            advance(number, len(log.segments))
            segment = log.segments[number]
            passed = self._sound.setdefault(segment.path, np.zeros(segment.num_rows, bool))
            positions = positions[~passed[rows[positions]]]
            bad = log.damaged(number, positions)
            passed[rows[np.setdiff1d(positions, bad)]] = True
            if len(bad):
                lost = not segment.is_whole()
                problem = "missing or cut short" if lost else "rows differ from their checksums"
                yield segment.path, problem, bad

    def check_pins(self) -> None:
        """A pinned view never changes, so nothing can repair it."""
        for path, pin in pins(self._store).items():
            report = partial(self.result.add, path)
            advice = f"Start {pin.holder} again, and run featcache unpin {pin.snapshot}."
            try:
                record = recorded_snapshot(self._store, pin.snapshot).record
                read_sealed(table_path(self._store, record.table))
                logs = (
                    Log.read(self._store.feature_folder(key), commits).winners()
                    for key, commits in record.commits.items()
                )
                if rows := sum(len(bad) for log in logs for *_, bad in self._damaged_rows(log)):
                    report(f"this pin holds damaged rows. {advice}", rows)
            except StoreError:
                report(f"this pin holds a file that is lost or damaged. {advice}")


def _is_sound(path: Path) -> bool:
    try:
        read_sealed(path)
    except DamagedError:
        return False
    return True
