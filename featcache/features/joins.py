"""Matching fingerprints. They are hashes already, so their own bits can address a table."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from featcache.features.values import Array

_FEW = 4096


def first_matches(wanted: pa.Array, keys: pa.Array) -> Array:
    """For each of `wanted`, the position of the first equal one of `keys`, or -1."""
    if is_few(wanted, keys):
        sieved = candidates(wanted, keys)
        return np.append(sieved, -1)[_by_arrow(wanted, keys.take(sieved))]
    if min(len(wanted), len(keys)) < _FEW:
        return _by_arrow(wanted, keys)
    ours, theirs = _words(wanted), _words(keys)
    mask = (2 << len(keys).bit_length()) - 1
    slots, places = np.full(mask + 1, -1, np.int32), theirs[:, 0] & mask
    numbers = np.arange(len(keys), dtype=np.int32)
    slots[places[::-1]] = numbers[::-1]  # of several writes to a slot the last holds
    found = slots.take(ours[:, 0] & mask)
    same = theirs.take(found, axis=0) == ours
    again = np.flatnonzero(~(same[:, 0] & same[:, 1]) & (found >= 0))
    # Where another key holds the slot, only the keys that lost theirs can match.
    losers = np.flatnonzero(slots.take(places) != numbers)
    retry = first_matches if 2 * len(losers) < len(keys) and len(losers) > 2**17 else _by_arrow
    found[again] = np.append(losers, -1)[retry(wanted.take(again), keys.take(losers))]
    if wanted.null_count:
        found[wanted.is_null().to_numpy(zero_copy_only=False)] = -1
    return found


def is_few(wanted: pa.Array, keys: pa.Array) -> bool:
    return 0 < len(wanted) < _FEW < len(keys)


def candidates(wanted: pa.Array, keys: pa.Array) -> Array:
    """The positions of the `keys` that begin as one of `wanted` does: a quick sieve for a few."""
    begins = np.zeros(2**16, bool)
    begins[_words(wanted).view(np.uint16)[:, 0]] = True
    return np.flatnonzero(begins[_words(keys).view(np.uint16)[:, 0]])


def _by_arrow(wanted: pa.Array, keys: pa.Array) -> Array:
    return np.asarray(pc.index_in(wanted, keys, skip_nulls=True).fill_null(-1))


def _words(fingerprints: pa.Array) -> Array:
    count, first = len(fingerprints), fingerprints.offset
    return np.frombuffer(fingerprints.buffers()[1], np.int64, 2 * count, 16 * first).reshape(-1, 2)
