"""Finding vectors that are nearly equal. Each is paired with its nearest, and with its nearest of
another group, so that a thousand black clips make a thousand pairs and not half a million."""

from collections.abc import Callable, Iterator

import numpy as np

from featcache.features.values import Array
from featcache.progress import Advance

EXACT_UP_TO = 20_000
_BLOCK = 2**12
_WORDS, _WINDOW = 4, 4  # of 64 bits in a signature; neighbours in each order
_DIFFERING_BITS = 56  # of 256: an angle of 39 degrees about the mean, where a match has up to 26

Take = Callable[[Array], Array]  # unit vectors, by number


def near_pairs(
    take: Take, groups: Array, mean: Array, least: float, advance: Advance
) -> tuple[Array, Array]:
    """(pairs, 2) of numbers whose cosine is `least` or more, and those cosines.

    Beyond `EXACT_UP_TO` vectors some may be missed, the less alike the likelier.
    """
    if len(groups) <= EXACT_UP_TO:
        found = _by_products(take(np.arange(len(groups))), groups, least)
    else:
        found = _by_signatures(_signatures(take, len(groups), mean, advance), groups)
    ends = np.sort(np.concatenate(list(found), 1), 0)
    pairs = np.stack(np.divmod(np.unique(ends[0] * len(groups) + ends[1]), len(groups)), 1)
    blocks = np.split(pairs, range(_BLOCK, len(pairs), _BLOCK)) if len(pairs) else []
    products = (np.einsum("ij,ij->i", take(each[:, 0]), take(each[:, 1])) for each in blocks)
    cosines = np.concatenate([np.zeros(0), *products])
    return pairs[cosines >= least], cosines[cosines >= least]


def _by_products(vectors: Array, groups: Array, least: float) -> Iterator[Array]:
    for first in range(0, len(vectors), _BLOCK // 4):
        cosines = vectors[first : first + _BLOCK // 4] @ vectors.T
        np.fill_diagonal(cosines[:, first:], -1)
        rows = np.flatnonzero(cosines.max(1) >= least)
        yield np.stack([first + rows, cosines[rows].argmax(1)])
        others = np.where(groups[first + rows, None] != groups, cosines[rows], -1)
        yield np.stack([first + rows, others.argmax(1)])[:, others.max(1, initial=-1) >= least]


def _signatures(take: Take, count: int, mean: Array, advance: Advance) -> Array:
    """On which side of each of 256 random planes through the mean a vector lies."""
    planes = np.random.default_rng(0).standard_normal((len(mean), 64 * _WORDS), np.float32)
    signatures, offsets = np.empty((count, 8 * _WORDS), np.uint8), mean @ planes
    for first in range(0, count, _BLOCK):
        advance(first, count)
        sides = take(np.arange(first, min(first + _BLOCK, count))) @ planes > offsets
        signatures[first : first + _BLOCK] = np.packbits(sides, 1)
    return signatures


def _by_signatures(signatures: Array, groups: Array) -> Iterator[Array]:
    """Charikar's search: near vectors come together in some order of their signatures' bits."""
    count, words = len(groups), np.ascontiguousarray(signatures.view(np.uint64).T)
    # For each, the least of its partners' distances, with that partner's number in the low bits.
    nearest = np.full((2, count), none := np.iinfo(np.int64).max)
    for shift in range(0, 8 * _WORDS, 2):
        turned = signatures.take(range(shift, shift + 8), 1, mode="wrap")
        order = np.argsort(np.ascontiguousarray(turned).view(np.uint64)[:, 0])
        ordered = words.take(order, 1)
        for step in range(1, _WINDOW + 1):
            bits = np.bitwise_count(ordered[:, step:] ^ ordered[:, :-step]).sum(0, np.int16)
            at = np.flatnonzero(bits <= _DIFFERING_BITS)
            across = (groups[order[at]] != groups[order[at + step]]).astype(np.intp)
            for own, other in ((order[at], order[at + step]), (order[at + step], order[at])):
                np.minimum.at(nearest, (across, own), bits[at].astype(np.int64) << 40 | other)
    for partners in nearest:
        own = np.flatnonzero(partners != none)
        yield np.stack([own, partners[own] & 2**40 - 1])
