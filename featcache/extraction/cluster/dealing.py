"""Cutting weighted work into shards, and finding the piece of it that kills workers."""

import math
from collections import Counter, deque

import numpy as np

from featcache.features.values import Array

# A shard ends with a commit, so these bound both the files made and the work that a kill loses.
_SHORTEST_SECONDS, _LONGEST_SECONDS = 1.0, 30.0
_FIRST_PIECES, _MOST_PIECES = 8, 20_000
_SPLIT, _STRIKES = 8, 2


class Dealer:
    """Deals pieces in their order. Shards shrink as the work runs out, so that workers of any
    speed end together; the caller puts the heaviest pieces first."""

    def __init__(self, weights: Array) -> None:
        self._weights, self._ends = weights, np.cumsum(weights, dtype=np.float64)
        self._next = 0
        self._pace: float | None = None  # weight a second
        self._again: deque[Array] = deque()
        self._strikes: Counter[int] = Counter()

    def __bool__(self) -> bool:
        return bool(self._again) or self._next < len(self._ends)

    @property
    def _dealt(self) -> float:
        return float(self._ends[self._next - 1]) if self._next else 0.0

    @property
    def shards_left(self) -> int:
        """How many more workers there is work for."""
        pieces = len(self._ends) - self._next
        if self._pace and pieces:
            seconds = (self._ends[-1] - self._dealt) / self._pace
            pieces = min(pieces, math.ceil(seconds / _SHORTEST_SECONDS))
        return len(self._again) + pieces

    def deal(self, workers: int) -> Array:
        if self._again:
            return self._again.popleft()
        weight, most = (self._ends[-1] - self._dealt) / (2 * workers), _FIRST_PIECES
        if self._pace:
            seconds = np.clip(weight / self._pace, _SHORTEST_SECONDS, _LONGEST_SECONDS)
            weight, most = seconds * self._pace, _MOST_PIECES
        first, last = self._next, np.searchsorted(self._ends, self._dealt + weight, "right")
        self._next = int(np.clip(last, first + 1, first + most))
        return np.arange(first, self._next)

    def finished(self, shard: Array, seconds: float) -> None:
        """A slow shard counts at once. A quick one may be a fluke, so the pace rises by steps."""
        pace = float(self._weights[shard].sum()) / max(seconds, 1e-3)
        self._pace = min(pace, 4 * self._pace) if self._pace else pace

    def put_back(self, left: Array) -> None:
        if len(left):
            self._again.append(left)

    def lost(self, shard: Array, left: Array) -> Array:
        """A worker died with `left` of `shard` undone. Returns the piece to give up, if any."""
        if len(shard) == len(left) == 1:
            self._strikes[int(left[0])] += 1
            if self._strikes[int(left[0])] >= _STRIKES:
                return left
        for part in np.array_split(left, _SPLIT):
            self.put_back(part)
        return left[:0]
