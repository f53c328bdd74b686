"""A dataset's files as they are now, beside what the store last saw of them."""

import os
from dataclasses import dataclass, field
from pathlib import PurePath

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from featcache.datasets.folder import printable
from featcache.errors import InputError
from featcache.extraction.listing import Listing
from featcache.features.catalog import DatasetHistory
from featcache.features.file_hashes import FileHashes, Spread
from featcache.features.fingerprints import span_fingerprint
from featcache.features.items import FINGERPRINT, ItemTable
from featcache.features.joins import first_matches
from featcache.features.spec import Subject
from featcache.features.values import Array
from featcache.progress import Advance

_PLACE = ["path", "start_seconds", "end_seconds"]


@dataclass(frozen=True)
class Inventory:
    dataset: Listing
    faults: dict[str, str]  # why a file cannot be read now, by its path
    items: ItemTable
    available: Array  # whether each item's file can be read now
    signatures: Array  # of each item's file
    _distinct: dict[Subject, Array] = field(default_factory=dict)

    @classmethod
    def take(
        cls,
        dataset: Listing,
        history: DatasetHistory,
        hashes: FileHashes,
        on_hashed: Advance,
        spread: Spread,
    ) -> "Inventory":
        table, paths = dataset.table, dataset.table["path"].combine_chunks()
        if _rising(paths):
            files = np.arange(len(paths))
        else:
            coded = paths.dictionary_encode()
            paths, files = coded.dictionary, coded.indices.to_numpy()
        hashes.look_up(paths, on_hashed, spread)
        available = hashes.found[files]
        fingerprints = _with_spans(table, hashes.values.take(files))
        if not available.all() and history.current_table is not None:
            fingerprints = _with_last_seen(table, fingerprints, history.current_table.table)
        column = table.column_names.index("fingerprint")
        items = ItemTable(table.set_column(column, "fingerprint", fingerprints))
        inventory = cls(dataset, hashes.faults, items, available, hashes.signatures[files])
        inventory._check_same_dataset(history)
        return inventory

    def _check_same_dataset(self, history: DatasetHistory) -> None:
        """Two folders can share a name. One that was moved or copied is still the same dataset."""
        if history.current is None:
            return
        old_source = history.current.source
        if old_source == self.source or not os.path.exists(old_source) or not len(self.items):
            return
        seen, now = (
            pc.unique(items.fingerprints("media").drop_null())
            for items in (history.table(history.current), self.items)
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
        return printable(self.dataset.source)

    def distinct(self, subject: Subject) -> Array:
        """True at one position for each content, where its file is available if any is."""
        if subject not in self._distinct:
            order = np.argsort(~self.available[self.items.owners(subject)], kind="stable")
            self._distinct[subject] = _first_of_each(self.items.fingerprints(subject), order)
        return self._distinct[subject]


def _rising(paths: pa.Array) -> bool:
    """A quick proof that they are distinct, which holds for a folder."""
    return len(paths) < 2 or bool(pc.all(pc.less(paths[:-1], paths[1:])).as_py())


def _with_spans(table: pa.Table, digests: pa.Array) -> pa.Array:
    starts, ends = table["start_seconds"], table["end_seconds"]
    spans = np.asarray(pc.or_(starts.is_valid(), ends.is_valid())) & np.asarray(digests.is_valid())
    if not spans.any():
        return digests
    parts = (column.filter(spans).to_pylist() for column in (digests, starts, ends))
    return pc.replace_with_mask(
        digests, spans, pa.array(map(span_fingerprint, *parts), FINGERPRINT)
    )


def _with_last_seen(table: pa.Table, fingerprints: pa.Array, old: pa.Table) -> pa.Array:
    """What missing files held, because deleted or unmounted media must not lose its features."""
    unknown = fingerprints.is_null()
    now = table.select(["id", *_PLACE]).filter(unknown)
    was = old.select([*_PLACE, "fingerprint"]).take(pc.index_in(now["id"], old["id"]))
    columns = (each.to_pylist() for each in (*now.columns[1:], *was.columns))
    return pc.replace_with_mask(
        fingerprints, unknown, pa.array(map(_last_seen, *columns), FINGERPRINT)
    )


def _last_seen(
    path: bytes,
    start: float | None,
    end: float | None,
    old_path: bytes | None,
    old_start: float | None,
    old_end: float | None,
    old_fingerprint: bytes | None,
) -> bytes | None:
    if old_path is None or (start, end) != (old_start, old_end) or os.path.exists(path):
        return None
    # A manifest that gives only an id leaves the extension unknown once the file is gone.
    same = (
        path == old_path or PurePath(os.fsdecode(path)).name == PurePath(os.fsdecode(old_path)).stem
    )
    return old_fingerprint if same else None


def _first_of_each(fingerprints: pa.Array, order: Array) -> Array:
    """Unknown contents (nulls) all count as different."""
    ordered = fingerprints.take(order)
    first, mask = first_matches(ordered, ordered), np.zeros(len(order), bool)
    mask[order] = (first == np.arange(len(order))) | (first < 0)
    return mask
