"""Removing what nothing has needed for a whole grace period."""

import contextlib
import os
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from featcache.errors import InputError, StoreError
from featcache.features.durable import remove, sync, unique_id
from featcache.features.running import GC, announced
from featcache.features.store import Store
from featcache.features.upkeep.survey import TRASH, Survey

GRACE_SECONDS = 24 * 3600


@dataclass(frozen=True)
class Amount:
    count: int
    files: int
    size_bytes: int


@dataclass(frozen=True)
class Collection:
    store: str
    deleted: bool  # false if this only shows what would go
    files: int
    size_bytes: int
    kinds: dict[str, Amount]
    features: list[str]  # the keys of those that go whole
    snapshots: list[str]  # leased or pinned, and so kept
    unfinished: list[str]  # the keys of stopped builds, kept so that they can resume
    running: list[str]  # the work that was under way
    notes: list[str]


def gc(
    store: str | Path,
    *,
    delete: bool = False,
    grace_seconds: float = GRACE_SECONDS,
    unfinished: bool = False,
) -> Collection:
    """Show what is unneeded, or `delete` it. `unfinished` gives up stopped builds too."""
    if not grace_seconds >= 0:
        raise InputError(f"The grace period must be zero or more, not {grace_seconds}.")
    root = Store.existing(store)
    try:
        # New work waits for as long as gc is announced, so that time goes on renaming alone.
        with announced(root, GC) if delete else contextlib.nullcontext():
            survey = Survey(root, grace_seconds, unfinished)
            garbage = list(survey.garbage())
            found = _trashed(garbage) if delete else garbage
        counts, files, sizes = Counter[str](), Counter[str](), Counter[str]()
        for kind, path in found:
            measured = list(_file_sizes(path))
            counts[kind] += 1
            files[kind] += len(measured)
            sizes[kind] += sum(measured)
            if delete:
                remove(path)
    except OSError as error:
        raise StoreError(
            f"Cannot collect {root.root}: {error}. All that is needed is safe."
        ) from error
    return Collection(
        store=str(root.root),
        deleted=delete,
        files=files.total(),
        size_bytes=sizes.total(),
        kinds={kind: Amount(counts[kind], files[kind], sizes[kind]) for kind in counts},
        features=[path.name for kind, path in garbage if kind == "features"],
        snapshots=sorted(survey.needs.snapshots),
        unfinished=sorted(survey.needs.unfinished),
        running=sorted({each.kind for each in survey.running}),
        notes=survey.notes,
    )


def _trashed(garbage: list[tuple[str, Path]]) -> list[tuple[str, Path]]:
    """Each leaves at once and whole, under a hidden name, which needs no room on the disk."""
    trashed: list[tuple[str, Path]] = []
    for kind, path in garbage:
        with contextlib.suppress(
            FileNotFoundError
        ):  # another gc had it, or it went with its folder
            if trashed and trashed[-1][1].parent != path.parent:
                sync(trashed[-1][1].parent)
            trashed.append((kind, path.rename(path.with_name(f".{unique_id()}{TRASH}"))))
    return trashed


def _file_sizes(path: Path) -> Iterator[int]:
    inside = (Path(folder, name) for folder, _, names in os.walk(path) for name in names)
    for file in inside if path.is_dir() and not path.is_symlink() else [path]:
        with contextlib.suppress(FileNotFoundError):
            yield file.lstat().st_size
