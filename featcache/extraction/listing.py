"""A dataset as columns, before any file is looked at."""

import os
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from featcache.datasets import Dataset, Item
from featcache.datasets.folder import FolderItems, printable
from featcache.features.file_hashes import encoded
from featcache.features.items import ItemTable

_BLOCK_ITEMS = 50_000


@dataclass(frozen=True)
class Listing:
    name: str
    source: Path
    table: pa.Table  # as the store keeps it, but for the fingerprints of its files
    notes: tuple[str, ...] = ()

    @classmethod
    def of(cls, dataset: Dataset) -> "Listing":
        items = dataset.items
        table = _of_folder(items) if isinstance(items, FolderItems) else _of_items(items)
        return cls(dataset.name, dataset.source, table, dataset.notes)

    def share(self, index: int, count: int) -> "Listing":
        """It follows from a file's name alone, so tasks agree on it while the dataset grows."""
        names = map(os.path.basename, self.table["path"].to_pylist())
        shares = np.fromiter(map(zlib.crc32, names), np.int64) % count
        return replace(self, table=self.table.filter(shares == index))


def _of_items(items: Sequence[Item]) -> pa.Table:
    blocks = (items[first : first + _BLOCK_ITEMS] for first in range(0, len(items), _BLOCK_ITEMS))
    tables = [ItemTable.of(block, [None] * len(block)).table for block in blocks]
    return pa.concat_tables(tables).combine_chunks()


def _of_folder(items: FolderItems) -> pa.Table:
    names, schema = encoded(items.names), _of_items([items[0]]).schema
    try:
        ids = names.cast(pa.string())
    except pa.ArrowInvalid:
        ids = pa.array(map(printable, items.names), pa.string())
    paths = pc.binary_join_element_wise(os.fsencode(items.start), names, b"")
    columns = {"id": ids, "path": paths}
    for field in schema:
        empty: list[str] | None = [] if pa.types.is_list(field.type) else None
        columns.setdefault(field.name, pa.repeat(pa.scalar(empty, field.type), len(names)))
    return pa.table(columns, schema)
