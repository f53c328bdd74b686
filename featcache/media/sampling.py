"""Which frames a sampling rule picks."""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from featcache.media.requests import Sampling, Slots, Span

# A moment that falls exactly on a change of frame belongs to the new frame, despite rounding.
_TIE_SECONDS = 1e-7

_CLIP_SECONDS = 2.0

Numbers = NDArray[np.intp]
Picks = dict[int, dict[Sampling, Slots]]  # by frame number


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

    def ends(self, start: float, end: float) -> tuple[int, int]:
        """The numbers of the first and the last frame on screen between two moments."""
        first, last = self.on_screen(np.array([start, max(start, end - 2 * _TIE_SECONDS)])).tolist()
        return first, last


def pick_frames(timeline: Timeline, samplings: Iterable[Sampling], span: Span) -> Picks:
    """In order of time. Empty if the span starts after the video ends."""
    start = span.start or 0.0
    end = min(timeline.duration_seconds, np.inf if span.end is None else span.end)
    if start >= end - _TIE_SECONDS:
        return {}
    picks: Picks = defaultdict(dict)
    for sampling in samplings:
        numbers = _RULES[sampling.rule](timeline, sampling, start, end)
        for number in set(numbers.tolist()):
            indices = tuple(np.flatnonzero(numbers == number).tolist())
            picks[number][sampling] = Slots(indices, len(numbers))
    return dict(sorted(picks.items()))


def _uniform(timeline: Timeline, sampling: Sampling, start: float, end: float) -> Numbers:
    count = sampling.num_frames
    return timeline.on_screen(start + (np.arange(count) + 0.5) / count * (end - start))


def _pairs(timeline: Timeline, sampling: Sampling, start: float, end: float) -> Numbers:
    """Qwen-VL's count: an even number near `fps` a second, and four or more."""
    count = max(4, 2 * int((end - start) * sampling.fps / 2))
    most = sampling._replace(num_frames=min(count, sampling.num_frames))
    return _uniform(timeline, most, start, end)


def _per_second(timeline: Timeline, sampling: Sampling, start: float, end: float) -> Numbers:
    """CLIP4Clip's rule: every floor(fps)-th frame, thinned evenly if there are too many."""
    first, last = timeline.ends(start, end)
    # Matroska rounds times to milliseconds, which can put a whole rate just below itself.
    rate = len(timeline.times_seconds) / max(timeline.duration_seconds - 0.002, 1e-3)
    numbers = np.arange(first, last + 1, max(1, int(rate)))
    if len(numbers) <= sampling.num_frames:
        return numbers
    return numbers[np.linspace(0, len(numbers) - 1, sampling.num_frames).astype(np.intp)]


def _linspace(timeline: Timeline, sampling: Sampling, start: float, end: float) -> Numbers:
    """Evenly by frame number, the first and the last included."""
    first, last = timeline.ends(start, end)
    return first + np.linspace(0, last - first, sampling.num_frames).astype(np.intp)


def _clip_ends(timeline: Timeline, sampling: Sampling, start: float, end: float) -> Numbers:
    """ImageBind's rule: the first and last frame to come on in each of evenly spaced clips."""
    starts = np.linspace(start, max(start, end - _CLIP_SECONDS), sampling.num_frames // 2)
    lasts = timeline.on_screen(np.minimum(starts + _CLIP_SECONDS, end) - 2 * _TIE_SECONDS)
    firsts = np.searchsorted(timeline.times_seconds, starts - _TIE_SECONDS)
    return np.stack([np.minimum(firsts, lasts), lasts], axis=1).ravel()


_RULES = {
    "uniform": _uniform,
    "per_second": _per_second,
    "linspace": _linspace,
    "clip_ends": _clip_ends,
    "pairs": _pairs,
}
