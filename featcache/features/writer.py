"""Adding rows to a feature: a segment first, then the commit that publishes it."""

import contextlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from featcache.errors import StoreError
from featcache.features.backends import BACKENDS, checked_backend, write_segment
from featcache.features.checksums import array_digest
from featcache.features.commits import COMMIT_SCHEMA, commit_path, encode_commit, spare_path
from featcache.features.durable import make_folder, publish, remove, sync_tree, unique_id
from featcache.features.outcomes import NOT_STORED, WITH_VALUE, Outcome, Status
from featcache.features.running import running
from featcache.features.segments import SegmentLayout, row_hasher, segment_arrays
from featcache.features.spec import FeatureSpec
from featcache.features.store import Store
from featcache.features.values import Array, Fields

SEGMENT_BYTES = 256 * 2**20
_COMMIT_ROWS = 2**16  # a waiting row takes about a kilobyte besides its values


class Row(NamedTuple):
    fingerprint: bytes
    outcome: Outcome
    fields: Fields | None = None
    generation: int = 0  # above that of any row it is to replace
    inputs_checksum: int = 0  # of the rows it was derived from


class Draft:
    """A commit in the making. Nothing of it can be seen until `publish`."""

    def __init__(self, folder: Path, backend: str) -> None:
        self._folder, self._backend, self.id = folder, backend, unique_id()
        self._segments: list[Path] = []
        self._commit: Path | None = None

    def write_segment(self, arrays: Fields) -> SegmentLayout:
        name = f"seg/{unique_id()}{BACKENDS[self._backend]}"
        make_folder(self._folder / "seg")
        self._segments.append(self._folder / name)
        layout = write_segment(self._backend, self._folder, name, arrays)
        sync_tree(self._folder / name)
        for field, array in arrays.items():
            layout[field]["digest"] = array_digest(array)
        return layout

    def publish(
        self, table: pa.Table, segments: Sequence[SegmentLayout], replaces: Sequence[str] = ()
    ) -> None:
        commit_id, data = encode_commit(self.id, table, segments, replaces)
        self._commit = commit_path(self._folder, commit_id)
        publish(self._commit, data)
        if replaces:
            publish(spare_path(self._folder, commit_id), data)

    def abandon(self) -> None:
        if not (self._commit and self._commit.exists()):
            for segment in self._segments:
                remove(segment)


@contextlib.contextmanager
def drafting(store: Store, key: str, backend: str | None = None) -> Iterator[Draft]:
    """A `backend` becomes the store's usual one; None means that one."""
    draft = Draft(store.feature_folder(key), backend or store.backend)
    try:
        with running(store, "write"):
            if backend:
                store.remember_backend(backend)
            yield draft
    except OSError as error:
        raise StoreError(
            f"Cannot write to {store.feature_folder(key)}: {error.strerror or error}. What was "
            "committed is safe; put that right and run the same command again."
        ) from error
    finally:
        with contextlib.suppress(OSError):
            draft.abandon()


class FeatureWriter:
    """Gathers rows in memory. Any number of writers may work on one feature at once."""

    def __init__(self, store: Store, spec: FeatureSpec, backend: str | None = None) -> None:
        self._store, self._spec = store, spec
        self._backend = backend and checked_backend(backend)
        self._rows: list[Row] = []
        self._held_bytes = 0

    def __len__(self) -> int:
        """The rows that wait for a commit."""
        return len(self._rows)

    @property
    def is_full(self) -> bool:
        return self._held_bytes >= SEGMENT_BYTES or len(self._rows) >= _COMMIT_ROWS

    def add(self, row: Row) -> None:
        assert row.outcome.status not in NOT_STORED
        assert (row.fields is not None) == (row.outcome.status in WITH_VALUE)
        self._rows.append(row)
        self._held_bytes += sum(array.nbytes for array in (row.fields or {}).values())

    def commit(self) -> None:
        if not self._rows:
            return
        keys = [row.fingerprint for row in self._rows if row.fields is not None]
        valued = [row.fields for row in self._rows if row.fields is not None]
        arrays = segment_arrays(keys, valued, fixed=self._spec.kind == "fixed") if keys else {}
        with drafting(self._store, self._spec.key, self._backend) as draft:
            self._store.add_feature(self._spec)
            segments = [draft.write_segment(arrays)] if arrays else []
            draft.publish(_table(self._rows, draft.id, arrays), segments)
        self._rows, self._held_bytes = [], 0


def withdraw(store: Store, key: str, fingerprints: pa.Array, generations: Array) -> None:
    """Make rows pending again. `generations` must be above theirs."""
    places = zip(fingerprints.to_pylist(), generations.tolist(), strict=True)
    rows = [Row(each, Outcome(Status.PENDING), None, generation) for each, generation in places]
    with drafting(store, key) as draft:
        draft.publish(_table(rows, draft.id, {}), [])


def _table(added: Sequence[Row], origin: str, arrays: Fields) -> pa.Table:
    fingerprints, outcomes, fields, generations, inputs = zip(*added, strict=True)
    has_value = np.array([each is not None for each in fields])
    rows = np.where(has_value, np.cumsum(has_value) - 1, -1)
    statuses = [outcome.status.value for outcome in outcomes]
    hashers = row_hasher({}), row_hasher(arrays)
    checksums = [hashers[n >= 0](n, each) for n, each in zip(rows.tolist(), statuses, strict=True)]
    columns = {
        "fingerprint": fingerprints,
        "status": statuses,
        "reason": [each.reason.encode(errors="backslashreplace").decode() for each in outcomes],
        "segment": has_value.astype(np.int32) - 1,
        "row": rows,
        "checksum": checksums,
        "inputs_checksum": inputs,
        "generation": generations,
        "origin": [origin] * len(rows),
    }
    return pa.table(columns, COMMIT_SCHEMA)
