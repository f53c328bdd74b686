"""Ranks and their metrics in both directions, with several captions an item."""

from collections.abc import Callable, Iterator
from itertools import pairwise

import numpy as np

from featcache.features.values import Array

Score = Callable[[slice, slice], Array]  # a new array of those texts against those items
Metrics = dict[str, float]

RECALLS = (1, 5, 10)
# Products of equal vectors can differ in their last bits. Closer than this is a tie.
TIE = 1e-6
_LOWEST = np.finfo(np.float32).min
_MATCHES_AT_ONCE = 16
_RESAMPLES = 1000


def retrieval_ranks(
    score: Score,
    owners: Array,
    gallery: int,
    at_once: tuple[int, int] = (4096, 2048),
    grouped: bool = True,
) -> tuple[Array, Array]:
    """The rank, from 1, of each text's item, and of the best text of each item that has one.

    `owners` gives each text's item, in order. If `grouped`, another item's texts count as one
    rival, as in the video papers; else each counts. Ties count against the match. `score` is asked
    for about `at_once` texts and items, block of items after block, and never across two blocks.
    """
    starts = np.searchsorted(owners, np.arange(gallery + 1))
    blocks = list(_slices(0, gallery, at_once[1]))
    matching = np.empty(len(owners), np.float32)
    for block in blocks:
        for items in _slices(block.start, block.stop, _MATCHES_AT_ONCE):
            for texts in _slices(starts[items.start], starts[items.stop], at_once[0]):
                own = owners[texts] - items.start
                matching[texts] = score(texts, items)[np.arange(len(own)), own] - TIE
    matching[np.isnan(matching)] = _LOWEST  # what cannot be compared counts against the match
    best = np.full(gallery, np.inf, np.float32)
    asked, firsts = np.unique(owners, return_index=True)
    best[asked] = np.maximum.reduceat(matching, firsts)

    text_ranks, item_ranks = np.ones(len(owners), np.int64), np.ones(gallery, np.int64)
    cuts = np.unique([*starts[owners[:: at_once[0]]], len(owners)]).tolist()  # between items
    for items in blocks:
        for texts in (slice(*pair) for pair in pairwise(cuts)):
            scores, own = score(texts, items), owners[texts]
            here = np.flatnonzero((items.start <= own) & (own < items.stop))
            scores[here, own[here] - items.start] = -np.inf
            text_ranks[texts] += np.count_nonzero(~(scores < matching[texts, None]), axis=1)
            ahead = ~(scores < best[items])
            if grouped and len(asked) < len(owners):
                ahead = np.logical_or.reduceat(ahead, np.unique(own, return_index=True)[1])
            item_ranks[items] += np.count_nonzero(ahead, axis=0)
    return text_ranks, item_ranks[asked]


def recalls_at(ranks: Array, recalls: tuple[int, ...]) -> Metrics:
    return {f"R@{k}": 100 * float(np.mean(ranks <= k)) for k in recalls}


def rank_metrics(ranks: Array, recalls: tuple[int, ...] = RECALLS) -> Metrics:
    """Recalls in percent with their sum, and the median and mean rank."""
    metrics = recalls_at(ranks, recalls)
    metrics |= {"SumR": sum(metrics.values()), "MdR": float(np.median(ranks)), "MnR": ranks.mean()}
    return {name: round(float(value), 2) for name, value in metrics.items()}


def recall_intervals(
    ranks: Array, owners: Array | None = None, recalls: tuple[int, ...] = RECALLS
) -> dict[str, list[float]]:
    """95 % bootstrap intervals. Items are drawn with all their texts, which succeed together."""
    groups = np.arange(len(ranks)) if owners is None else np.unique(owners, return_inverse=True)[1]
    sums = [np.bincount(groups, weights) for weights in (None, *(ranks <= k for k in recalls))]
    # Items with equal sums are alike to a draw, and there are few kinds of them.
    kinds, counts = np.unique(np.stack(sums, 1), axis=0, return_counts=True)
    drawn = np.random.default_rng(0).multinomial(counts.sum(), counts / counts.sum(), _RESAMPLES)
    totals = drawn @ kinds
    bounds = np.percentile(100 * totals[:, 1:] / totals[:, :1], [2.5, 97.5], axis=0).round(2)
    return {f"R@{k}": pair for k, pair in zip(recalls, bounds.T.tolist(), strict=True)}


def _slices(start: int, stop: int, step: int) -> Iterator[slice]:
    return (slice(first, min(first + step, stop)) for first in range(start, stop, step))
