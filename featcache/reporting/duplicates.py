"""Items that are the same, or nearly so. Across splits, they flatter a trained model."""

from dataclasses import dataclass, field

import numpy as np
import pyarrow.compute as pc

from featcache.features.items import ItemTable
from featcache.features.joins import first_matches
from featcache.features.values import Array
from featcache.progress import Advance
from featcache.reporting.embeddings import Embeddings, spread_over
from featcache.reporting.neighbours import EXACT_UP_TO, near_pairs

_LISTED = 50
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
    def of(cls, items: ItemTable, embeddings: Embeddings | None, advance: Advance) -> "Duplicates":
        splits = items.column("split").dictionary_encode().indices.fill_null(-1).to_numpy()
        contents = first_matches(items.fingerprints("media"), items.fingerprints("media"))
        contents = np.where((contents < 0) | items.is_query, np.arange(len(items)), contents)
        exact = Pairs.of(_repeats(contents, splits), splits)
        spans = Pairs.of(_shared_files(items, contents, splits), splits)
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
    """Each item whose code came before, with the first of that code; one with a split if any."""
    order = np.lexsort((splits < 0, codes))
    starts = np.flatnonzero(np.diff(codes[order], prepend=-1))
    firsts = np.repeat(order[starts], np.diff(starts, append=len(order)))
    pairs: Array = np.stack([firsts, order], 1)[firsts != order]
    return pairs


def _shared_files(items: ItemTable, contents: Array, splits: Array) -> Array:
    cut = pc.or_(*(items.column(end).is_valid() for end in ("start_seconds", "end_seconds")))
    if not pc.any(cut).as_py():
        return np.zeros((0, 2), np.int64)
    files = items.column("path").dictionary_encode().indices.to_numpy()
    pairs = _repeats(np.where(items.is_query, len(files) + np.arange(len(files)), files), splits)
    sides, held = splits[pairs], contents[pairs]
    apart = (sides[:, 0] != sides[:, 1]) & (sides >= 0).all(1) & (held[:, 0] != held[:, 1])
    shared: Array = pairs[apart]
    return shared
