"""Adding rows to a feature: a segment first, then the commit that publishes it."""

import json
from typing import NamedTuple

import pyarrow as pa

from featcache.errors import StoreError
from featcache.features.backends import BACKENDS, checked_backend, write_segment
from featcache.features.durable import make_folder, publish, remove, sync_tree, unique_id
from featcache.features.index import COMMIT_SCHEMA, commit_path
from featcache.features.outcomes import NOT_STORED, WITH_VALUE, Outcome
from featcache.features.parquet import to_parquet
from featcache.features.segments import SegmentLayout, segment_arrays
from featcache.features.spec import FeatureSpec
from featcache.features.store import Store
from featcache.features.values import Fields, row_checksum


class Row(NamedTuple):
    fingerprint: bytes
    outcome: Outcome
    fields: Fields | None = None
    generation: int = 0  # above that of any row it is to replace
    inputs_checksum: int = 0  # of the rows it was derived from


class FeatureWriter:
    """Gathers rows in memory. Any number of writers may work on one feature at once."""

    def __init__(self, store: Store, spec: FeatureSpec, backend: str | None = None) -> None:
        """A `backend` becomes the store's usual one; None means that one."""
        self._store, self._spec = store, spec
        self._chosen = backend and checked_backend(backend)
        self._folder = store.feature_folder(spec.key)
        self._rows: list[Row] = []
        self.held_bytes = 0

    def add(self, row: Row) -> None:
        assert row.outcome.status not in NOT_STORED
        assert (row.fields is not None) == (row.outcome.status in WITH_VALUE)
        self._rows.append(row)
        self.held_bytes += 500 + sum(array.nbytes for array in (row.fields or {}).values())

    def commit(self) -> None:
        if not self._rows:
            return
        commit_id, backend = unique_id(), self._chosen or self._store.backend
        segment = f"seg/{commit_id}{BACKENDS[backend]}"
        try:
            if self._chosen:
                self._store.remember_backend(backend)
            self._store.add_feature(self._spec)
            table = self._table(commit_id, self._write_segment(backend, segment))
            publish(commit_path(self._folder, commit_id), to_parquet(table))
        except OSError as error:
            if not commit_path(self._folder, commit_id).exists():
                remove(self._folder / segment)
            raise StoreError(
                f"Cannot write to {self._folder}: {error.strerror or error}. What was committed is "
                "safe; put that right and run the same command again."
            ) from error
        self._rows, self.held_bytes = [], 0

    def _write_segment(self, backend: str, name: str) -> list[SegmentLayout]:
        valued = {i: row.fields for i, row in enumerate(self._rows) if row.fields is not None}
        if not valued:
            return []
        keys = [self._rows[i].fingerprint for i in valued]
        arrays = segment_arrays(keys, list(valued.values()), fixed=self._spec.kind == "fixed")
        make_folder(self._folder / "seg")
        layout = write_segment(backend, self._folder, name, arrays)
        sync_tree(self._folder / name)
        return [layout]

    def _table(self, commit_id: str, segments: list[SegmentLayout]) -> pa.Table:
        records, position = [], 0
        for row in self._rows:
            has_value = row.fields is not None
            records.append(
                {
                    "fingerprint": row.fingerprint,
                    "status": row.outcome.status.value,
                    "reason": row.outcome.reason.encode(errors="backslashreplace").decode(),
                    "segment": 0 if has_value else -1,
                    "row": position if has_value else -1,
                    "checksum": row_checksum(row.outcome.status, row.fields),
                    "inputs_checksum": row.inputs_checksum,
                    "generation": row.generation,
                    "origin": commit_id,
                }
            )
            position += has_value
        schema = COMMIT_SCHEMA.with_metadata({"segments": json.dumps(segments)})
        return pa.Table.from_pylist(records, schema)
