"""Which frames a sampling rule picks."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from featcache.media.requests import Sampling, Span

# A moment that falls exactly on a change of frame belongs to the new frame, despite rounding.
_TIE_SECONDS = 1e-7

Picks = dict[int, dict[Sampling, int]]  # frame number -> how often each sampling picked it


class Timeline(NamedTuple):
    """When each frame comes on screen, counted from the first, and when the last one leaves."""

    times_seconds: NDArray[np.float64]
    duration_seconds: float

    @classmethod
    def of(cls, times_seconds: NDArray[np.float64], last_seconds: float) -> "Timeline":
        """`last_seconds` is how long the last frame stays, or 0 if the file does not say."""
        times = times_seconds - times_seconds[0]
        if last_seconds <= 0:
            last_seconds = float(np.median(np.diff(times))) if times[-1] > 0 else 1 / 25
        return cls(times, float(times[-1]) + last_seconds)

    def on_screen(self, moments: NDArray[np.float64]) -> NDArray[np.intp]:
        return np.searchsorted(self.times_seconds, moments + _TIE_SECONDS, side="right") - 1


def pick_frames(timeline: Timeline, samplings: Iterable[Sampling], span: Span) -> Picks:
    """In order of time. Empty if the span starts after the video ends."""
    start = span.start or 0.0
    end = min(timeline.duration_seconds, np.inf if span.end is None else span.end)
    if start >= end - _TIE_SECONDS:
        return {}
    picks: Picks = defaultdict(dict)
    for sampling in samplings:
        numbers = _RULES[sampling.rule](timeline, sampling.num_frames, start, end)
        for number, repeats in Counter(numbers.tolist()).items():
            picks[number][sampling] = repeats
    return dict(sorted(picks.items()))


def _uniform(timeline: Timeline, count: int, start: float, end: float) -> NDArray[np.intp]:
    return timeline.on_screen(start + (np.arange(count) + 0.5) / count * (end - start))


def _per_second(timeline: Timeline, count: int, start: float, end: float) -> NDArray[np.intp]:
    """CLIP4Clip's rule: every floor(fps)-th frame, thinned evenly if there are too many."""
    first, last = timeline.on_screen(np.array([start, max(start, end - 2 * _TIE_SECONDS)]))
    # Matroska rounds times to milliseconds, which can put a whole rate just below itself.
    rate = len(timeline.times_seconds) / max(timeline.duration_seconds - 0.002, 1e-3)
    numbers = np.arange(first, last + 1, max(1, int(rate)))
    if len(numbers) <= count:
        return numbers
    return numbers[np.linspace(0, len(numbers) - 1, count).astype(np.intp)]


_RULES = {"uniform": _uniform, "per_second": _per_second}
