"""A feature's commits, merged: which row answers for a fingerprint."""

import mmap
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa

from featcache.features.commits import Log, live_commits
from featcache.features.durable import REPAIR, DamagedError, VanishedError
from featcache.features.items import ItemTable
from featcache.features.outcomes import WITH_VALUE, Outcome, Status
from featcache.features.segments import MappedSegment
from featcache.features.spec import FeatureSpec
from featcache.features.store import Store
from featcache.features.values import Array, Fields

_STATUSES = list(Status)
_UNSTORED_REASONS = {
    Status.PENDING: "not computed yet; run featcache extract on this dataset",
    Status.MISSING: "its file was missing or could not be opened at the last extract",
}


def list_commits(store: Store, specs: Iterable[FeatureSpec]) -> dict[str, list[str]]:
    """The present commits of `specs` and of all they read, by feature key."""
    # Derived features are listed first, so that the rows they read are in the later listings.
    keys = dict.fromkeys(read.key for spec in specs for read in spec.closure())
    return {key: live_commits(store.feature_folder(key)) for key in reversed(keys)}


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

    def by_segment(self, chosen: Array) -> Iterator[tuple[MappedSegment, Array]]:
        """Each segment with the positions in it of the `chosen` rows, which must have values."""
        positions = np.flatnonzero(chosen)
        positions = positions[np.argsort(self.segment[positions], kind="stable")]
        numbers, starts = np.unique(self.segment[positions], return_index=True)
        segments = (self.segments[number] for number in numbers.tolist())
        return zip(segments, np.split(positions, starts[1:]), strict=False)

    def where(self, *statuses: Status) -> Array:
        found = np.zeros(len(self.codes), bool)
        for status in statuses:
            found |= self.codes == _STATUSES.index(status)
        return found

    def outcome(self, position: int) -> Outcome:
        status, number = _STATUSES[self.codes[position]], self.segment[position]
        if status == Status.PENDING and number >= 0 and not self.segments[number].is_whole():
            lost = self.segments[number].path
            return Outcome(status, f"{lost} is missing or cut short; run featcache extract again")
        return Outcome(status, _UNSTORED_REASONS.get(status) or self.reasons[position].as_py())

    def field(self, position: int, name: str = "values") -> Array:
        return self._checked_segment(position).row(name, self.row[position])

    def fields(self, position: int) -> Fields:
        segment, row = self._checked_segment(position), self.row[position]
        return {name: segment.row(name, row) for name in segment.fields}

    def check(self, positions: Array) -> None:
        """Raise unless these rows match their checksums. Each is hashed only the first time."""
        checked = self._checked[positions]
        if np.count_nonzero(checked) == len(checked):  # quicker than all()
            return
        new = np.asarray(positions)[~checked]
        for number in set(self.segment[new].tolist()):
            self.segments[number].check_whole()  # touching a map that was cut short is fatal
        columns = (
            each[new].tolist() for each in (self.segment, self.row, self.codes, self.checksum)
        )
        for number, row, code, checksum in zip(*columns, strict=True):
            self._compare(self.segments[number], row, code, checksum)
        self._checked[new] = True

    def _checked_segment(self, position: int) -> MappedSegment:
        segment = self.segments[int(self.segment[position])]
        if not self._checked[position]:
            segment.check_whole()
            row, code = self.row.item(position), self.codes.item(position)
            self._compare(segment, row, code, self.checksum.item(position))
            self._checked[position] = True
        return segment

    @staticmethod
    def _compare(segment: MappedSegment, row: int, code: int, checksum: int) -> None:
        if segment.checksum(row, _STATUSES[code]) != checksum:
            raise DamagedError(f"Row {row} of {segment.path} is damaged. {REPAIR}")

    @cached_property
    def _checked(self) -> Array:
        """In shared memory, so that processes forked from here on check a row once between them."""
        checked = np.frombuffer(mmap.mmap(-1, len(self.codes) or 1), bool, len(self.codes))
        np.logical_not(self.where(*WITH_VALUE), out=checked)
        return checked


def find_rows(
    store: Store,
    spec: FeatureSpec,
    items: ItemTable,
    commits: Mapping[str, Sequence[str]] | None = None,
) -> Rows:
    """Look up the items, or their captions, in `commits` or else in the present ones.

    A row counts as pending if its segment is not whole, or if the rows it was derived from have
    been replaced.
    """
    if commits is None:
        return _find_present_rows(store, spec, items)
    return rows_in(read_logs(store, spec, commits), spec, items)


def read_logs(
    store: Store, spec: FeatureSpec, commits: Mapping[str, Sequence[str]]
) -> dict[str, Log]:
    keys = {read.key for read in spec.closure()}
    return {key: Log.read(store.feature_folder(key), commits[key]) for key in keys}


def rows_in(logs: Mapping[str, Log], spec: FeatureSpec, items: ItemTable) -> Rows:
    fingerprints = items.fingerprints(spec.subject)
    log = logs[spec.key].around(fingerprints)
    found = log.find(fingerprints).astype(np.intp)
    unfound = np.flatnonzero(found < 0)

    def taken(column: pa.Array, otherwise: int) -> Array:
        stored = column.to_numpy()
        # Most columns are all zeros, and a million scattered reads are worth saving.
        values: Array = stored.take(found) if stored.any() else np.zeros(len(found), stored.dtype)
        values[unfound] = otherwise
        return values

    pending = _STATUSES.index(Status.PENDING)
    statuses, reasons = log.column("status"), log.column("reason")
    known = [*map(_STATUSES.index, statuses.dictionary.to_pylist()), pending]
    codes = np.array(known, np.uint8).take(taken(statuses.indices, -1))
    segment = taken(log.column("segment"), -1)
    if (lost := np.array([not each.is_whole() for each in log.segments] + [False])).any():
        codes[lost[segment]] = pending

    inputs_checksum = np.zeros(len(fingerprints), np.uint64)
    for _, read in sorted(spec.inputs.items()):
        inputs = rows_in(logs, read, items)
        at = items.aligned(spec.subject, read.subject)
        inputs_checksum = inputs_checksum * np.uint64(0x9E3779B97F4A7C15) + inputs.checksum[at]
        codes[inputs.where(Status.PENDING)[at]] = pending
    if spec.inputs:
        codes[taken(log.column("inputs_checksum"), 0) != inputs_checksum] = pending
    if fingerprints.null_count:
        unseen = fingerprints.is_null().to_numpy(zero_copy_only=False)
        codes[unseen] = _STATUSES.index(Status.MISSING)
    texts = pa.concat_arrays([reasons.dictionary, pa.array([""])])
    return Rows(
        codes=codes,
        reasons=pa.DictionaryArray.from_arrays(taken(reasons.indices, len(texts) - 1), texts),
        segment=segment,
        row=taken(log.column("row"), -1),
        checksum=taken(log.column("checksum"), 0),
        next_generation=taken(log.column("generation"), -1) + 1,
        inputs_checksum=inputs_checksum,
        segments=log.segments,
    )


def _find_present_rows(store: Store, spec: FeatureSpec, items: ItemTable) -> Rows:
    commits = list_commits(store, [spec])
    while True:
        try:
            return find_rows(store, spec, items, commits)
        except VanishedError:  # compacted and collected since it was listed
            if commits == (commits := list_commits(store, [spec])):
                raise
