"""A dataset's table as the store keeps it: its items with their fingerprints."""

import contextlib
import os
from collections.abc import Sequence
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from featcache.datasets.dataset import Item
from featcache.features.fingerprints import joint_fingerprint, text_fingerprint
from featcache.features.spec import Subject, per_caption
from featcache.features.values import Array

FINGERPRINT = pa.binary(16)
_SCANS, _FEW_ITEMS = 8, 10_000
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
    def __init__(self, source: pa.Table | pa.Buffer) -> None:
        """A table, or a Parquet file's content, whose columns are decoded as they are needed."""
        self._source = source
        self._columns: dict[str, pa.Array] = {}
        self._fingerprints: dict[Subject, pa.Array] = {}
        self._scans = 0

    def _file(self) -> pq.ParquetFile:
        return pq.ParquetFile(pa.BufferReader(self._source))

    @cached_property
    def table(self) -> pa.Table:
        return self._file().read() if isinstance(self._source, pa.Buffer) else self._source

    def column(self, name: str) -> pa.Array:
        if name not in self._columns:
            stored = isinstance(self._source, pa.Buffer) and "table" not in vars(self)
            chunks = (self._file().read([name]) if stored else self.table)[name]
            whole = chunks.chunk(0) if chunks.num_chunks == 1 else chunks.combine_chunks()
            self._columns[name] = whole
        return self._columns[name]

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
        return self._length

    @cached_property
    def _length(self) -> int:
        stored = isinstance(self._source, pa.Buffer)
        return int(self._file().metadata.num_rows if stored else len(self._source))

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
        if "positions" in vars(self):
            return self.positions.get(item_id, -1)
        return int(self.locate([item_id])[0])

    def locate(self, ids: Sequence[str]) -> Array:
        """Positions, with -1 for an unknown id. The first few calls scan, and build no index."""
        self._scans += 1
        if self._scans <= _SCANS and len(self) > _FEW_ITEMS and "positions" not in vars(self):
            with contextlib.suppress(pa.ArrowException, UnicodeError):  # not all are texts
                column, wanted = self.column("id"), pa.array(ids, pa.string())
                hits = pc.indices_nonzero(pc.is_in(column, wanted))
                found = hits.cast(pa.int64()).take(pc.index_in(wanted, column.take(hits)))
                return np.asarray(found.fill_null(-1))
        known = self.positions
        return np.array([known.get(item_id, -1) for item_id in ids], np.int64)

    @cached_property
    def captions(self) -> list[str]:
        """All of them, item after item."""
        captions: list[str] = self.column("captions").flatten().to_pylist()
        return captions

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
