"""A dataset's table as the store keeps it: its items with their fingerprints."""

import os
from collections.abc import Sequence
from functools import cached_property

import numpy as np
import pyarrow as pa

from featcache.datasets.dataset import Item
from featcache.features.fingerprints import joint_fingerprint, text_fingerprint
from featcache.features.parquet import whole
from featcache.features.spec import Subject, per_caption
from featcache.features.values import Array

FINGERPRINT = pa.binary(16)
_SCHEMA = pa.schema(
    {
        "id": pa.string(),
        "path": pa.binary(),  # a file's name need not be UTF-8
        "start_seconds": pa.float64(),
        "end_seconds": pa.float64(),
        "split": pa.string(),
        "label": pa.string(),
        "captions": pa.list_(pa.field("element", pa.string())),
        "text": pa.string(),
        "target_id": pa.string(),
        "fingerprint": FINGERPRINT,  # null if the file has never been seen
        "caption_fingerprints": pa.list_(pa.field("element", FINGERPRINT)),
    }
)


class ItemTable:
    def __init__(self, table: pa.Table) -> None:
        self._table = table
        self._columns: dict[str, pa.Array] = {}
        self._fingerprints: dict[Subject, pa.Array] = {}

    @property
    def table(self) -> pa.Table:
        return self._table

    def column(self, name: str) -> pa.Array:
        if name not in self._columns:
            self._columns[name] = whole(self._read(name))
        return self._columns[name]

    def _read(self, name: str) -> pa.ChunkedArray:
        return self.table[name]

    @classmethod
    def of(cls, items: Sequence[Item], fingerprints: Sequence[bytes | None]) -> "ItemTable":
        columns: dict[str, Sequence[object]] = dict(
            zip(Item._fields, zip(*items, strict=True), strict=True)
        )
        columns["path"] = [os.fsencode(item.path) for item in items]
        columns["fingerprint"] = fingerprints
        columns["caption_fingerprints"] = [list(map(text_fingerprint, i.captions)) for i in items]
        return cls(pa.table(columns, _SCHEMA))

    def __len__(self) -> int:
        return len(self.table)

    def __getitem__(self, position: int) -> Item:
        cells = {name: self.column(name)[position].as_py() for name in Item._fields}
        cells.update(path=os.fsdecode(cells["path"]), captions=tuple(cells["captions"]))
        return Item(**cells)

    @cached_property
    def ids(self) -> list[str]:
        ids: list[str] = self.column("id").to_pylist()
        return ids

    @cached_property
    def positions(self) -> dict[str, int]:
        return {item_id: position for position, item_id in enumerate(self.ids)}

    def position(self, item_id: str) -> int:
        """-1 for an unknown id."""
        return self.positions.get(item_id, -1)

    def locate(self, ids: Sequence[str]) -> Array:
        known = self.positions
        return np.array([known.get(item_id, -1) for item_id in ids], np.int64)

    def few(self, ids: Sequence[str]) -> "ItemTable | None":
        """Just these items, if that is quicker than an index of all, and all are known."""
        return None

    @cached_property
    def captions(self) -> pa.Array:
        """All of them, item after item."""
        return self.column("captions").flatten()

    @cached_property
    def is_query(self) -> Array:
        """True for a clip with an edit, which is searched with and never searched for."""
        return np.asarray(self.column("target_id").is_valid())

    def fingerprints(self, subject: Subject) -> pa.Array:
        """One for each item, or one for each caption. Null where a file has never been seen."""
        if subject not in self._fingerprints:
            self._fingerprints[subject] = self._find_fingerprints(subject)
        return self._fingerprints[subject]

    def _find_fingerprints(self, subject: Subject) -> pa.Array:
        if subject == "media":
            return self.column("fingerprint")
        if subject == "captions":
            return self.column("caption_fingerprints").flatten()
        if subject in ("id", "text"):
            texts = self.column(subject).fill_null("").to_pylist()
            return pa.array(map(text_fingerprint, texts), FINGERPRINT)
        parts = (
            self.fingerprints(part).take(self.aligned(subject, part)).to_pylist()
            for part in subject.split("+")
        )
        return pa.array(map(joint_fingerprint, *parts), FINGERPRINT)

    def offsets(self, subject: Subject) -> Array:
        """Item i owns the fingerprints from offsets[i] to offsets[i + 1]."""
        if per_caption(subject):
            return np.asarray(self.column("caption_fingerprints").offsets)
        return np.arange(len(self) + 1)

    def owners(self, subject: Subject) -> Array:
        """The position of the item that each fingerprint belongs to."""
        return np.repeat(np.arange(len(self)), np.diff(self.offsets(subject)))

    def aligned(self, subject: Subject, part: Subject) -> Array:
        """For each fingerprint of `subject`, the position of the one of `part` that it covers."""
        return (
            np.arange(len(self.fingerprints(part))) if per_caption(part) else self.owners(subject)
        )
