"""A feature's commits, merged: which row answers for a fingerprint."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from featcache.features.durable import published
from featcache.features.items import FINGERPRINT, ItemTable
from featcache.features.outcomes import Outcome, Status
from featcache.features.parquet import read_parquet
from featcache.features.segments import MappedSegment
from featcache.features.spec import FeatureSpec
from featcache.features.store import Store
from featcache.features.values import Array, Fields

COMMIT_SCHEMA = pa.schema(
    {
        "fingerprint": FINGERPRINT,
        "status": pa.string(),
        "reason": pa.string(),
        "segment": pa.int32(),  # among those in the file's metadata; -1 for no value
        "row": pa.int64(),
        "checksum": pa.uint64(),
        "inputs_checksum": pa.uint64(),
        "generation": pa.int32(),
        "origin": pa.string(),  # the commit that first held the row
    }
)
_STATUSES = list(Status)
_UNSTORED_REASONS = {
    Status.PENDING: "not computed yet; run featcache extract on this dataset",
    Status.MISSING: "its file was missing or could not be opened at the last extract",
}


def commit_path(folder: Path, commit_id: str) -> Path:
    return folder / "log" / f"{commit_id}.parquet"


def list_commits(store: Store, specs: Iterable[FeatureSpec]) -> dict[str, list[str]]:
    """The present commits of `specs` and of all they read, by feature key."""
    # Derived features are listed first, so that the rows they read are in the later listings.
    keys = dict.fromkeys(read.key for spec in specs for read in spec.closure())
    return {key: published(store.feature_folder(key) / "log", ".parquet") for key in reversed(keys)}


@dataclass(frozen=True)
class Rows:
    """What one feature holds for a list of fingerprints; each array is in their order."""

    codes: Array
    reasons: pa.Array
    segment: Array
    row: Array
    checksum: Array
    next_generation: Array  # what a new row needs in order to win
    inputs_checksum: Array  # what a new row must record
    segments: Sequence[MappedSegment]

    def where(self, *statuses: Status) -> Array:
        return np.isin(self.codes, [_STATUSES.index(status) for status in statuses])

    def outcome(self, position: int) -> Outcome:
        status = _STATUSES[self.codes[position]]
        return Outcome(status, _UNSTORED_REASONS.get(status) or self.reasons[position].as_py())

    def field(self, position: int, name: str = "values") -> Array:
        return self.segments[int(self.segment[position])].row(name, self.row[position])

    def fields(self, position: int) -> Fields:
        segment, row = self.segments[self.segment[position]], self.row[position]
        return {name: segment.row(name, row) for name in segment.fields}


def find_rows(
    store: Store,
    spec: FeatureSpec,
    items: ItemTable,
    commits: Mapping[str, Sequence[str]] | None = None,
) -> Rows:
    """Look up the items, or their captions.

    Of several rows, the highest generation wins, and then the earliest commit. A row counts as
    pending if its segment is not whole, or if the rows it was derived from have been replaced.
    """
    commits = list_commits(store, [spec]) if commits is None else commits
    fingerprints = items.fingerprints(spec.subject)
    table, segments = _merge(store.feature_folder(spec.key), commits[spec.key])
    found = table.take(pc.index_in(fingerprints, table["fingerprint"].combine_chunks()))

    def column(name: str, otherwise: int) -> Array:
        values: Array = found[name].fill_null(otherwise).to_numpy()
        return values

    pending = _STATUSES.index(Status.PENDING)
    names = pa.array([status.value for status in _STATUSES])
    codes = pc.index_in(found["status"], names).fill_null(pending).to_numpy().astype(np.uint8)
    segment = column("segment", -1)
    lost = np.array([not each.is_whole() for each in segments] + [False])
    codes[lost[segment]] = pending

    inputs_checksum = np.zeros(len(fingerprints), np.uint64)
    for _, read in sorted(spec.inputs.items()):
        inputs = find_rows(store, read, items, commits)
        at = items.aligned(spec.subject, read.subject)
        inputs_checksum = inputs_checksum * np.uint64(0x9E3779B97F4A7C15) + inputs.checksum[at]
        codes[inputs.where(Status.PENDING)[at]] = pending
    codes[column("inputs_checksum", 0) != inputs_checksum] = pending
    codes[fingerprints.is_null().to_numpy(zero_copy_only=False)] = _STATUSES.index(Status.MISSING)
    return Rows(
        codes=codes,
        reasons=found["reason"],
        segment=segment,
        row=column("row", -1),
        checksum=column("checksum", 0),
        next_generation=column("generation", -1) + 1,
        inputs_checksum=inputs_checksum,
        segments=segments,
    )


def _merge(folder: Path, commit_ids: Sequence[str]) -> tuple[pa.Table, list[MappedSegment]]:
    """Every row, winners first, with segments numbered across the commits."""
    tables, segments = [COMMIT_SCHEMA.empty_table()], list[MappedSegment]()
    for commit_id in commit_ids:
        table = read_parquet(commit_path(folder, commit_id))
        layouts = json.loads(table.schema.metadata[b"segments"])
        local = table["segment"].to_numpy()
        renumbered = pa.array(np.where(local < 0, -1, local + len(segments)), pa.int32())
        tables.append(table.set_column(table.column_names.index("segment"), "segment", renumbered))
        segments += [MappedSegment(folder, layout) for layout in layouts]
    merged = pa.concat_tables(tables)
    if pc.count_distinct(merged["fingerprint"]).as_py() < len(merged):
        merged = merged.sort_by([("generation", "descending"), ("origin", "ascending")])
    return merged, segments
