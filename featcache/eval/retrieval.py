"""Retrieval metrics in both directions, with several captions an item."""

from collections.abc import Iterator

import numpy as np

from featcache.features.values import Array

_RECALLS = (1, 5, 10)
_SCORES_AT_ONCE = 2**24
# Products of equal vectors can differ in their last bits. Closer than this is a tie.
_TIE = 1e-6


def retrieval_ranks(texts: Array, videos: Array, owners: Array) -> tuple[Array, Array]:
    """The rank, from 1, of each text's video, and of the best text of each video that has one.

    Scores are dot products; `owners` gives each text's video. Ties count against the match.
    """
    matching = np.einsum("ij,ij->i", texts, videos[owners]) - _TIE
    best = np.full(len(videos), -np.inf, np.float32)
    np.maximum.at(best, owners, matching)
    text_ranks, video_ranks = np.ones(len(texts), np.int64), np.ones(len(videos), np.int64)
    for block in _blocks(len(texts), len(videos)):
        scores = texts[block] @ videos.T
        scores[np.arange(len(scores)), owners[block]] = -np.inf
        text_ranks[block] += (scores >= matching[block, None]).sum(axis=1)
        video_ranks += (scores >= best).sum(axis=0)
    return text_ranks, video_ranks[np.isfinite(best)]


def rank_metrics(ranks: Array) -> dict[str, float]:
    """Recalls in percent, and the median and mean rank."""
    metrics = {f"R@{k}": 100 * np.mean(ranks <= k) for k in _RECALLS}
    metrics |= {"MdR": np.median(ranks), "MnR": np.mean(ranks)}
    return {name: round(float(value), 2) for name, value in metrics.items()}


def _blocks(rows: int, columns: int) -> Iterator[slice]:
    step = max(1, _SCORES_AT_ONCE // columns)
    return (slice(first, first + step) for first in range(0, rows, step))
