"""Merging a feature's commits into one, and its small or half-dead segments into large ones."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from featcache.features.backends import BACKENDS, checked_backend
from featcache.features.commits import Log, all_commits, live_commits, with_segments
from featcache.features.running import running
from featcache.features.segments import KEYS, OFFSETS, MappedSegment, SegmentLayout
from featcache.features.store import Store
from featcache.features.values import Array, Fields
from featcache.features.writer import SEGMENT_BYTES, drafting
from featcache.progress import progress_bar

_LIVE_SHARE = 0.9  # a large segment with fewer rows in use is written again


@dataclass(frozen=True)
class Merge:
    rows: int
    commits_before: int
    segments_before: int
    segments_after: int
    written_bytes: int
    damaged_rows: int  # their segments are left for verify to repair


@dataclass(frozen=True)
class Compaction:
    store: str
    features: dict[str, Merge]  # by key; those that needed nothing are left out


class _Part(NamedTuple):
    """The rows of one segment that are in use."""

    number: int
    segment: MappedSegment
    positions: Array  # in the log
    rows: Array  # in the segment

    @property
    def share(self) -> float:
        return len(self.rows) / self.segment.num_rows

    @property
    def size_bytes(self) -> float:
        return self.share * self.segment.size_bytes


def compact(store: str | Path, *, backend: str | None = None, progress: bool = False) -> Compaction:
    """Only adds files: `gc` removes those that it replaces. A `backend` converts every segment."""
    root = Store.existing(store)
    root.check_writable()
    backend = backend and checked_backend(backend)
    merges = {}
    with running(root, "compact"):
        for key in root.feature_keys():
            with progress_bar(key, progress) as advance:
                if merge := _compact_feature(root, key, backend, advance):
                    merges[key] = merge
    return Compaction(str(root.root), merges)


def _compact_feature(
    store: Store, key: str, backend: str | None, advance: Callable[[int, int], None]
) -> Merge | None:
    folder = store.feature_folder(key)
    listed = all_commits(folder)
    live = live_commits(folder, listed)
    log = Log.read(folder, live).winners()
    numbers, rows = (np.array(log.column(name)) for name in ("segment", "row"))
    parts = [
        _Part(number, log.segments[number], positions, rows[positions])
        for number, positions in enumerate(log.by_segment())
        if len(positions)
    ]

    def is_settled(part: _Part) -> bool:
        converted = not backend or part.segment.path.suffix == BACKENDS[backend]
        return converted and part.share >= _LIVE_SHARE

    layouts, written, damaged = list[SegmentLayout](), 0, 0
    with drafting(store, key, backend) as draft:
        for done, group in enumerate(groups := list(_groups(parts))):
            advance(done, len(groups))
            moved = []
            if len(group) > 1 or not is_settled(group[0]):
                bad = [len(log.damaged(part.number, part.positions)) for part in group]
                moved = [part for part, count in zip(group, bad, strict=True) if not count]
                damaged += sum(bad)
            if len(moved) == 1 and is_settled(moved[0]):
                moved = []
            for part in group:
                if all(part is not each for each in moved):
                    numbers[part.positions] = len(layouts)
                    layouts.append(part.segment.layout)
            if moved:
                positions = np.concatenate([part.positions for part in moved])
                numbers[positions], rows[positions] = len(layouts), np.arange(len(positions))
                layouts.append(draft.write_segment(_joined(moved)))
                written += MappedSegment(folder, layouts[-1]).size_bytes
        if written or len(live) > 1:
            table = with_segments(log.table, numbers)
            table = table.set_column(table.column_names.index("row"), "row", pa.array(rows))
            # All that were listed: else removing a middle link would bring an older commit back.
            draft.publish(table, layouts, replaces=listed)
        elif not damaged:
            return None
    return Merge(len(rows), len(live), len(log.segments), len(layouts), written, damaged)


def _groups(parts: Sequence[_Part]) -> Iterator[list[_Part]]:
    """Parts that can share a segment. One that half fills a segment is not worth moving."""
    alike = defaultdict[str, list[_Part]](list)
    for part in parts:
        if part.size_bytes >= SEGMENT_BYTES / 2:
            yield [part]
        else:
            arrays = sorted(part.segment.layout.items())
            alike[repr([(n, at["dtype"], at["shape"][1:]) for n, at in arrays])].append(part)
    for small in alike.values():
        group, size = list[_Part](), 0.0
        for part in small:
            if size + part.size_bytes > SEGMENT_BYTES:
                yield group
                group, size = [], 0
            group.append(part)
            size += part.size_bytes
        yield group


def _joined(parts: Sequence[_Part]) -> Fields:
    pieces = defaultdict[str, list[Array]](list)
    for part in parts:
        for name in (KEYS, *part.segment.fields):
            pieces[name].append(part.segment.take(name, part.rows))
            if name + OFFSETS in part.segment.layout:
                pieces[name + OFFSETS].append(part.segment.lengths(name, part.rows))
        part.segment.release()
    joined = {name: np.concatenate(pieces.pop(name)) for name in list(pieces)}
    return {n: np.append(0, a.cumsum()) if n.endswith(OFFSETS) else a for n, a in joined.items()}
