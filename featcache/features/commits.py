"""A feature's log: the commit files, and the rows that they hold between them."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from featcache.features.durable import published, read_sealed, sealed
from featcache.features.items import FINGERPRINT
from featcache.features.joins import candidates, first_matches, is_few
from featcache.features.parquet import to_parquet, whole
from featcache.features.segments import MappedSegment, SegmentLayout
from featcache.features.values import Array

_REPEATED_TEXT = pa.dictionary(pa.int32(), pa.string())
COMMIT_SCHEMA = pa.schema(
    {
        "fingerprint": FINGERPRINT,
        "status": _REPEATED_TEXT,
        "reason": _REPEATED_TEXT,
        "segment": pa.int32(),  # among those in the file's metadata; -1 for no value
        "row": pa.int64(),
        "checksum": pa.uint64(),
        "inputs_checksum": pa.uint64(),
        "generation": pa.int32(),
        "origin": _REPEATED_TEXT,  # the commit that first held the row
    }
)
_TEXT_COLUMNS = ["status", "reason", "origin"]
_MERGED = "-merged"  # in the name of a commit that replaces others, so that listing opens no more


def commit_path(folder: Path, commit_id: str) -> Path:
    return folder / "log" / f"{commit_id}.parquet"


def spare_path(folder: Path, commit_id: str) -> Path:
    """A merged commit stands for all of a feature's work, so it has a copy."""
    return folder / "log" / f"{commit_id}.spare"


def lost_commits(folder: Path) -> list[str]:
    """Those of which only the copy is left. `gc` removes a copy first."""
    spared = published(folder / "log", ".spare")
    gone = (each for each in spared if not commit_path(folder, each).exists())
    return [each for each in gone if spare_path(folder, each).exists()]


def encode_commit(
    stem: str, table: pa.Table, segments: Sequence[SegmentLayout], replaces: Sequence[str] = ()
) -> tuple[str, bytes]:
    """The commit's id, and its file's content."""
    metadata = {"segments": json.dumps(segments), "replaces": json.dumps(replaces)}
    data = to_parquet(
        table.replace_schema_metadata(metadata),
        use_dictionary=[*_TEXT_COLUMNS, "segment", "generation"],
        column_encoding={"row": "DELTA_BINARY_PACKED"},
        write_statistics=False,
    )
    return sealed(stem + _MERGED * bool(replaces), data), data


def open_commit(folder: Path, commit_id: str) -> pq.ParquetFile:
    content = pa.BufferReader(read_sealed(commit_path(folder, commit_id)))
    return pq.ParquetFile(content, read_dictionary=_TEXT_COLUMNS)


def layouts_of(commit: pq.ParquetFile) -> list[SegmentLayout]:
    layouts: list[SegmentLayout] = json.loads(commit.metadata.metadata[b"segments"])
    return layouts


def all_commits(folder: Path) -> list[str]:
    return published(folder / "log", ".parquet")


def replaced_by(folder: Path, commit_id: str) -> set[str]:
    """Nothing if that cannot be read, which hides no commit, and is reported by what reads it."""
    if _MERGED not in commit_id:
        return set()
    try:
        return set(
            json.loads(pq.read_metadata(commit_path(folder, commit_id)).metadata[b"replaces"])
        )
    except (OSError, ValueError, KeyError, TypeError, pa.ArrowException):
        return set()


def live_commits(folder: Path, among: Sequence[str] | None = None) -> list[str]:
    """Those that no other replaces."""
    listed = all_commits(folder) if among is None else among
    replaced = set[str]().union(*(replaced_by(folder, commit_id) for commit_id in listed))
    return [commit_id for commit_id in listed if commit_id not in replaced]


class Log(NamedTuple):
    """Every row of some commits, with their segments numbered across them."""

    table: pa.Table
    segments: list[MappedSegment]

    @classmethod
    def read(cls, folder: Path, commit_ids: Sequence[str]) -> "Log":
        tables, segments = [], list[MappedSegment]()
        for commit_id in commit_ids:
            commit = open_commit(folder, commit_id)
            table = commit.read(use_threads=commit.metadata.num_rows > 20_000)
            if segments:
                table = with_segments(table, table["segment"].to_numpy(), len(segments))
            tables.append(table)
            segments += [MappedSegment(folder, layout) for layout in layouts_of(commit)]
        return cls(pa.concat_tables(tables or [COMMIT_SCHEMA.empty_table()]), segments)

    def column(self, name: str) -> pa.Array:
        return whole(self.table[name])

    def find(self, fingerprints: pa.Array) -> Array:
        """Where each one's row is, or -1. The highest generation wins, then the earliest origin."""
        origins, keys = self.column("origin"), self.column("fingerprint")
        ranks = pc.rank(origins.dictionary, tiebreaker="dense").to_numpy().astype(np.int64)
        precedence = ranks[origins.indices.to_numpy()]
        if (generations := self.column("generation").to_numpy()).any():
            precedence -= generations.astype(np.int64) << 32
        if (precedence[1:] >= precedence[:-1]).all():
            return first_matches(fingerprints, keys)
        order = np.argsort(precedence, kind="stable")
        return np.append(order, -1)[first_matches(fingerprints, keys.take(order))]

    def around(self, fingerprints: pa.Array) -> "Log":
        """In one piece; and smaller, if that is quick to make, but with all the rows of these."""
        table = self.table
        if is_few(fingerprints, table["fingerprint"]):
            pieces = [
                b.take(candidates(fingerprints, b["fingerprint"])) for b in table.to_batches()
            ]
            table = pa.Table.from_batches(pieces)
        return Log(table.combine_chunks(), self.segments)

    def winners(self) -> "Log":
        """One row for each fingerprint."""
        log = Log(self.table.combine_chunks(), self.segments)
        won = log.find(log.column("fingerprint")) == np.arange(len(log.table))
        return Log(log.table.filter(won), self.segments)

    def by_segment(self) -> list[Array]:
        """For each segment, the positions of its rows, in the order in which they lie in it."""
        numbers = self.column("segment").to_numpy()
        order = np.lexsort((self.column("row").to_numpy(), numbers))
        return np.split(order, np.searchsorted(numbers[order], np.arange(len(self.segments))))[1:]

    def damaged(self, number: int, positions: Array) -> Array:
        """Those of a segment's `positions` whose bytes are lost, or differ from their checksums."""
        segment = self.segments[number]
        if not segment.is_whole():
            return positions
        rows = self.table.select(["row", "status", "checksum"]).take(positions)
        found = map(
            segment.checksum, rows["row"].to_pylist(), rows["status"].cast(pa.string()).to_pylist()
        )
        differs = np.fromiter(found, np.uint64) != rows["checksum"].to_numpy()
        segment.release()
        return np.asarray(positions[differs])


def with_segments(table: pa.Table, numbers: Array, first: int = 0) -> pa.Table:
    column = pa.array(np.where(numbers < 0, -1, numbers + first), pa.int32())
    return table.set_column(COMMIT_SCHEMA.get_field_index("segment"), "segment", column)
