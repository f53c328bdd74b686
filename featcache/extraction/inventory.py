"""A dataset's files as they are now, beside what the store last saw of them."""

import os
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import PurePath

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from featcache.datasets import Dataset, Item
from featcache.errors import InputError
from featcache.features.catalog import DatasetHistory
from featcache.features.file_hashes import FileHashes
from featcache.features.fingerprints import span_fingerprint
from featcache.features.items import ItemTable
from featcache.features.spec import Subject
from featcache.features.values import Array
from featcache.progress import progress_bar


@dataclass(frozen=True)
class Inventory:
    dataset: Dataset
    hashes: FileHashes
    items: ItemTable
    _distinct: dict[Subject, Array] = field(default_factory=dict)

    @classmethod
    def take(cls, dataset: Dataset, history: DatasetHistory, show_progress: bool) -> "Inventory":
        hashes = history.store.file_hashes(dataset.source)
        with progress_bar("Hashing", show_progress) as advance:
            hashes.look_up((item.path for item in dataset.items), advance)
        fingerprints: list[bytes | None] = []
        for item in dataset.items:
            if found := hashes.digests.get(item.path):
                fingerprints.append(
                    span_fingerprint(found[1], item.start_seconds, item.end_seconds)
                )
            else:
                fingerprints.append(_last_seen(item, history.current_table))
        inventory = cls(dataset, hashes, ItemTable.of(dataset.items, fingerprints))
        inventory._check_same_dataset(history)
        return inventory

    def _check_same_dataset(self, history: DatasetHistory) -> None:
        """Two folders can share a name. One that was moved or copied is still the same dataset."""
        if history.current is None or history.current_table is None:
            return
        old_source = history.current.source
        if old_source == self.source or not os.path.exists(old_source):
            return
        seen, now = (
            pc.unique(items.fingerprints("media").drop_null())
            for items in (history.current_table, self.items)
        )
        shared = pc.sum(pc.is_in(now, seen)).as_py() or 0
        same_kind = os.path.isdir(old_source) == self.dataset.source.is_dir()
        if not same_kind or 2 * shared <= min(len(seen), len(now)):
            raise InputError(
                f"This store already has a dataset named {self.dataset.name!r}, from {old_source}. "
                "Give this one its own name with --name."
            )

    @property
    def source(self) -> str:
        return os.fsencode(self.dataset.source).decode(errors="backslashreplace")

    @cached_property
    def available(self) -> Array:
        """Whether each item's file can be read now."""
        return np.array([item.path in self.hashes.digests for item in self.dataset.items])

    def distinct(self, subject: Subject) -> Array:
        """True at one position for each content, where its file is available if any is."""
        if subject not in self._distinct:
            order = np.argsort(~self.available[self.items.owners(subject)], kind="stable")
            self._distinct[subject] = _first_of_each(self.items.fingerprints(subject), order)
        return self._distinct[subject]


def _last_seen(item: Item, old: ItemTable | None) -> bytes | None:
    """What a missing file held, because deleted or unmounted media must not lose its features."""
    if old is None or item.id not in old.positions or os.path.exists(item.path):
        return None
    was = old[old.positions[item.id]]
    # A manifest that gives only an id leaves the extension unknown once the file is gone.
    same_file = item.path == was.path or PurePath(item.path).name == PurePath(was.path).stem
    if same_file and (was.start_seconds, was.end_seconds) == (item.start_seconds, item.end_seconds):
        fingerprint: bytes | None = old.table["fingerprint"][old.positions[item.id]].as_py()
        return fingerprint
    return None


def _first_of_each(fingerprints: pa.Array, order: Array) -> Array:
    """Unknown contents (nulls) all count as different."""
    ordered = fingerprints.take(order)
    first = pc.index_in(ordered, ordered, skip_nulls=True).fill_null(-1).to_numpy()
    mask = np.zeros(len(order), bool)
    mask[order] = (first == np.arange(len(order))) | (first < 0)
    return mask
