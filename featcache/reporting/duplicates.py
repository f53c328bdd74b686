"""Items that are the same, or nearly so. Across splits, they flatter a trained model."""

from dataclasses import dataclass, field

import numpy as np
import pyarrow.compute as pc

from featcache.features.file_hashes import hash_here
from featcache.features.joins import first_matches
from featcache.features.outcomes import WITH_VALUE, Status
from featcache.features.snapshot import Snapshot
from featcache.features.values import Array
from featcache.progress import Advance
from featcache.reporting.embeddings import Embeddings, spread_over
from featcache.reporting.neighbours import EXACT_UP_TO, near_pairs

_LISTED, _SPLITS_PAIRED = 50, 8
# By CLIP, a small, coarse copy of a clip had 0.977, and no two of 250 MSR-VTT clips over 0.953.
_LEAST_COSINE = 0.96
_CLOSER = 10  # times than usual, for a model that puts all its vectors close together
_READ_BYTES = 3e9


@dataclass(frozen=True)
class Pair:
    positions: tuple[int, int]
    across: bool  # splits
    cosine: float | None


@dataclass(frozen=True)
class Pairs:
    count: int = 0
    across: int = 0
    first: list[Pair] = field(default_factory=list)  # those across splits, then the most alike

    @classmethod
    def of(cls, pairs: Array, splits: Array, cosines: Array | None = None) -> "Pairs":
        sides = splits[pairs]
        across = (sides[:, 0] != sides[:, 1]) & (sides >= 0).all(1)
        order = np.lexsort((np.zeros(len(pairs)) if cosines is None else -cosines, ~across))
        first = [
            Pair(
                tuple(pairs[at].tolist()),
                bool(across[at]),
                None if cosines is None else cosines[at],
            )
            for at in order[:_LISTED].tolist()
        ]
        return cls(len(pairs), int(across.sum()), first)


@dataclass(frozen=True)
class Duplicates:
    exact: Pairs  # of content
    spans: Pairs  # different spans of one file, in different splits
    near: Pairs = field(default_factory=Pairs)
    least_cosine: float = _LEAST_COSINE
    compared: int = 0
    exhaustive: bool = True

    @classmethod
    def of(cls, data: Snapshot, embeddings: Embeddings | None, advance: Advance) -> "Duplicates":
        splits = data.items.column("split").dictionary_encode().indices.fill_null(-1).to_numpy()
        contents, files = _codes(data, advance)
        exact = Pairs.of(_repeats(contents, splits), splits)
        spans = Pairs.of(_shared_files(files, contents, splits), splits)
        if embeddings is None:
            return cls(exact, spans)
        most = int(_READ_BYTES / embeddings.rows.row_bytes)
        chosen = embeddings.positions
        # One of each content in each split.
        chosen = chosen[np.unique(_joined(contents, splits)[chosen], return_index=True)[1]]
        whole, chosen = len(chosen) <= most, spread_over(chosen, most)
        mean = embeddings.sample.mean(0)
        usual = float(mean @ mean) if len(chosen) >= 2 * _CLOSER else 0
        least = min(max(_LEAST_COSINE, 1 - (1 - usual) / _CLOSER), 0.9999)
        found, cosines = near_pairs(
            lambda at: embeddings.rows.take(chosen[at]), splits[chosen], mean, least, advance
        )
        pairs = chosen[found]
        differ = contents[pairs[:, 0]] != contents[pairs[:, 1]]
        near = Pairs.of(pairs[differ], splits, cosines[differ])
        return cls(exact, spans, near, least, len(chosen), whole and len(chosen) <= EXACT_UP_TO)


def _joined(codes: Array, splits: Array) -> Array:
    joined: Array = codes.astype(np.int64) * (splits.max() + 2) + splits + 1
    return joined


def _repeats(codes: Array, splits: Array) -> Array:
    """Each item with the first of its code in its own split, and in each earlier one."""
    order = np.flatnonzero(np.bincount(codes)[codes] > 1)
    order = order[np.lexsort((splits[order], codes[order]))]
    is_first = np.diff(_joined(codes, splits)[order], prepend=-1) != 0
    firsts, groups, pairs = order[is_first], np.cumsum(is_first) - 1, []
    for back in range(_SPLITS_PAIRED):
        others = firsts.take(groups - back, mode="clip")
        paired = (groups >= back) & (codes[others] == codes[order]) & (others != order)
        pairs.append(np.stack([others, order], 1)[paired])
    return np.unique(np.sort(np.concatenate(pairs)), axis=0)


def _codes(data: Snapshot, advance: Advance) -> tuple[Array, Array]:
    """Numbers that items share if they have one content, and if they are of one file."""
    items, alone = data.items, np.arange(len(data))
    fingerprints, apart = items.fingerprints("media"), items.is_query | _failed(data)
    contents = np.where(apart, alone, first_matches(fingerprints, fingerprints))
    apart |= np.asarray(pc.equal(items.column("path"), b""))
    ends = [items.column(end) for end in ("start_seconds", "end_seconds")]
    unseen = np.flatnonzero((contents < 0) & ~apart)  # as those of an import are
    contents = np.where(contents < 0, alone, contents)
    if not len(unseen) and all(end.null_count == len(items) for end in ends):
        return contents, contents
    files, first = np.where(apart, len(items) + alone, _files(data, advance)), dict[object, int]()
    places = zip(files[unseen].tolist(), *(e.take(unseen).to_pylist() for e in ends), strict=True)
    contents[unseen] = list(map(first.setdefault, places, unseen.tolist()))
    return contents, files


def _files(data: Snapshot, advance: Advance) -> Array:
    """By digest where that is remembered or quick to find, and else by path."""
    paths = data.items.column("path").dictionary_encode()
    hashes = data.store.file_hashes(data.history.entries[-1].source)
    hashes.look_up(
        paths.dictionary,
        advance,
        lambda unknown, sizes: hash_here(unknown, sizes) if sum(sizes) < _READ_BYTES else iter(()),
    )
    same = first_matches(hashes.values, hashes.values)
    files: Array = np.where(same < 0, np.arange(len(same)), same)[paths.indices.to_numpy()]
    return files


def _failed(data: Snapshot) -> Array:
    """Two empty downloads are equal, but no model learns from them."""
    failed, valued = np.zeros((2, len(data)), bool)
    for feature in map(data.__getitem__, data):
        if feature.spec.of_media:
            owners = data.items.owners(feature.spec.subject)
            failed[owners[feature.rows.where(Status.UNREADABLE, Status.MISSING)]] = True
            valued[owners[feature.rows.where(*WITH_VALUE)]] = True
    lost: Array = failed & ~valued
    return lost


def _shared_files(files: Array, contents: Array, splits: Array) -> Array:
    pairs = _repeats(files, splits)
    sides, held = splits[pairs], contents[pairs]
    apart = (sides[:, 0] != sides[:, 1]) & (sides >= 0).all(1) & (held[:, 0] != held[:, 1])
    shared: Array = pairs[apart]
    return shared
