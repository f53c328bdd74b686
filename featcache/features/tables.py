"""A dataset's table in its Parquet file, of which a reader decodes only what it needs."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from featcache.features.fingerprints import text_fingerprint
from featcache.features.items import FINGERPRINT, ItemTable
from featcache.features.joins import first_matches
from featcache.features.parquet import to_parquet

MANY_ITEMS = 10_000
_ID_KEYS = "id_fingerprint"  # in a table of many items, so that one is found without decoding ids
_SCANS, _FEW_IDS = 8, 2048  # past these, an index of all the items pays


def encode_table(items: ItemTable) -> bytes:
    table = items.table
    if len(table) > MANY_ITEMS:
        batches = table.select(["id"]).to_batches(2**16)
        keys = [_id_keys(batch["id"].to_pylist()) for batch in batches]
        table = table.append_column(_ID_KEYS, pa.chunked_array(keys))
    return to_parquet(table, use_dictionary=["split", "label"], write_statistics=False)


def _id_keys(ids: Sequence[str]) -> pa.Array:
    return pa.array(list(map(text_fingerprint, ids)), FINGERPRINT)


class StoredItems(ItemTable):
    def __init__(self, content: pa.Buffer) -> None:
        super().__init__(None)
        self._content, self._scans = content, 0
        self._length, self._names = self._file().metadata.num_rows, self._file().schema_arrow.names

    def _file(self) -> pq.ParquetFile:
        return pq.ParquetFile(pa.BufferReader(self._content))

    def __len__(self) -> int:
        return int(self._length)

    @property
    def table(self) -> pa.Table:
        if self._table is None:
            self._table = self._file().read([name for name in self._names if name != _ID_KEYS])
        return self._table

    def _read(self, name: str) -> pa.ChunkedArray:
        decoded = self._table is not None and name != _ID_KEYS
        return (self._table if decoded else self._file().read([name], use_threads=False))[name]

    def few(self, ids: Sequence[str]) -> ItemTable | None:
        self._scans += 1
        if _ID_KEYS not in self._names or self._scans > _SCANS or not 0 < len(ids) <= _FEW_IDS:
            return None
        ids = list(dict.fromkeys(ids))
        try:
            positions = first_matches(_id_keys(ids), self.column(_ID_KEYS))
        except (AttributeError, UnicodeError):  # not texts, so not ids
            return None
        return _Chosen(self, ids, positions) if (positions >= 0).all() else None


class _Chosen(ItemTable):
    def __init__(self, source: ItemTable, ids: list[str], positions: np.ndarray) -> None:
        super().__init__(None)
        self._source, self._positions, self.ids = source, positions, ids

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def table(self) -> pa.Table:
        return self._source.table.take(self._positions)

    def _read(self, name: str) -> pa.ChunkedArray:
        cells = (
            pa.array(self.ids) if name == "id" else self._source.column(name).take(self._positions)
        )
        return pa.chunked_array([cells])
