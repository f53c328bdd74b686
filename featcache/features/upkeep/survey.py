"""Finding a store's garbage while others work on it."""

import time
from collections.abc import Iterator
from pathlib import Path

from featcache.errors import StoreError
from featcache.features.commits import (
    all_commits,
    commit_path,
    layouts_of,
    lost_commits,
    open_commit,
    replaced_by,
    spare_path,
)
from featcache.features.durable import REPAIR
from featcache.features.running import GC, activities
from featcache.features.segments import MappedSegment
from featcache.features.store import Store
from featcache.features.upkeep.needs import Needs, modified

TRASH = ".trash"
_CLOCKS_DIFFER_SECONDS = 120
_KEPT_RUNS = 10
# Only names of our own making are ever removed.
_ID = "[0-9a-f]" * 16 + "-*"
_LEFTOVERS = (f".{_ID}.tmp", f".{_ID}{TRASH}", ".*[0-9a-f].*.damaged")
_FOLDERS = ("", "*/", "datasets/*/", "features/*/", "features/*/log/", "features/*/seg/")


class Survey:
    """The order of its readings matters: files, running work, names, commits, and leases last.

    A segment is then either missed, or seen with its writer, or seen with its commit; and a lease
    on a view is seen if it was taken while the view was current.
    """

    def __init__(self, store: Store, grace_seconds: float, unfinished: bool) -> None:
        self._store, self.needs, self.notes = store, Needs(), list[str]()
        self._since = time.time() - grace_seconds
        self._records = self._listed("snapshots/*.json")
        self._entries = self._listed("datasets/*/[0-9]*.json")
        self._tables = self._listed("tables/*.parquet")
        self._runs = self._listed(f"runs/{_ID}.json")
        self._segments = {k: self._listed(f"features/{k}/seg/{_ID}") for k in store.feature_keys()}
        self._leftovers = self._listed(*(at + name for at in _FOLDERS for name in _LEFTOVERS))

        alive = {each: each.is_alive for each in activities(store)}
        self._dead = [each.path for each in alive if not alive[each]]
        self.running = [each for each in alive if alive[each] and each.kind != GC]
        for each in self.running:
            self._since = min(self._since, each.started - _CLOCKS_DIFFER_SECONDS)
        self.needs.add_datasets(store, self._since, keep_unfinished=not unfinished)
        self._replaced = {key: self._long_replaced(key) for key in self._segments}
        self.needs.add_snapshots(store, self._since)

    def _listed(self, *patterns: str) -> list[Path]:
        root = self._store.root
        found = (path for pattern in patterns for path in root.glob(pattern))
        return sorted(path for path in found if TRASH not in str(path.parent.relative_to(root)))

    def _is_old(self, *paths: Path) -> bool:
        return all(modified(path) < self._since for path in paths)

    def _long_replaced(self, key: str) -> dict[str, bool]:
        folder = self._store.feature_folder(key)
        commits = all_commits(folder)
        old = [each for each in commits if self._is_old(commit_path(folder, each))]
        replaced = set[str]().union(*(replaced_by(folder, each) for each in old))
        return {each: each in replaced for each in commits}

    def garbage(self) -> Iterator[tuple[str, Path]]:
        """Each comes before what it refers to, so that a kill leaves nothing dangling."""
        needs = self.needs
        # Running work may be about to use what has long been idle, and so may the extraction that
        # follows a repair.
        set_aside = (path for path in self._leftovers if path.suffix == ".damaged")
        quiet = not self.running and self._is_old(*set_aside)
        yield from (("leases", path) for path in self._records if path.stem not in needs.snapshots)
        yield from (("history", path) for path in self._entries if path not in needs.entries)
        for path in self._tables:
            if quiet and path.stem not in needs.tables and self._is_old(path):
                yield "tables", path
        for key in self._segments:
            folder = self._store.feature_folder(key)
            unused = key not in needs.features and key not in needs.commits
            if quiet and unused and self._is_old(*folder.glob("[!.]*")):
                yield "features", folder
            else:
                yield from self._garbage_of(key)
        yield from (("runs", path) for path in self._runs[:-_KEPT_RUNS] if self._is_old(path))
        for path in self._leftovers:
            # An announcement is a temporary file for an instant, before it can be seen as one.
            announcing = path.parent.name == "running" and modified(path) > time.time() - 3600
            if path.suffix == TRASH or (self._is_old(path) and not announcing):
                yield "leftovers", path
        yield from (("leftovers", path) for path in self._dead)

    def _garbage_of(self, key: str) -> Iterator[tuple[str, Path]]:
        folder, held = self._store.feature_folder(key), self.needs.commits.get(key, set())
        going = {each for each, replaced in self._replaced[key].items() if replaced} - held
        try:
            for lost in lost_commits(folder):
                raise StoreError(f"{commit_path(folder, lost)} is missing. {REPAIR}")
            kept = (open_commit(folder, each) for each in self._replaced[key].keys() - going)
            used = {MappedSegment(folder, at).path for each in kept for at in layouts_of(each)}
        except StoreError as error:
            self.notes.append(f"Nothing of {key} goes: {error}")
            return
        for each in sorted(going):
            copies = (spare_path(folder, each), commit_path(folder, each))
            yield from (("commits", path) for path in copies if path.exists())
        for path in self._segments[key]:
            if path not in used and self._is_old(path):
                yield "segments", path
