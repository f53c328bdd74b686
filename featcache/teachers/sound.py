"""What the teachers of sound share: cutting a track of any length in flat memory, and pooling."""

import tempfile
from collections.abc import Callable, Iterable, Iterator
from typing import IO, Any, Literal, NamedTuple

import numpy as np

from featcache.features.outcomes import Outcome, Status
from featcache.features.values import Array, Fields
from featcache.media.requests import Sound
from featcache.teachers.base import Splitter, Unit

Output = Literal["pooled", "windows", "tokens"]

WINDOW_SECONDS = 10
FRAME_SAMPLES, HOP_SAMPLES = 400, 160  # of Kaldi's filterbank at 16 kHz
TOO_SHORT = Outcome(Status.NO_AUDIO, "the sound is too short for this model")
_SLACK_SECONDS = 0.25  # codecs leave a clip of 10 s this much longer, which earns no second window
_SPOOLED_BYTES = 2**24


def count_windows(seconds: float) -> int:
    return int(np.ceil(max(seconds - _SLACK_SECONDS, 1e-3) / WINDOW_SECONDS)) if seconds else 0


def framed(samples: Array) -> Array:
    """A view (frames, 400)."""
    return np.lib.stride_tricks.sliding_window_view(samples, FRAME_SAMPLES)[::HOP_SAMPLES]


class Stretch(NamedTuple):
    start_seconds: float
    end_seconds: float
    weight: float  # the seconds that no earlier window holds


class Windows(Splitter):
    """Windows of 10 s. The last ends with the track, so that it is sound and not padding."""

    def __init__(self, prepare: Callable[[Array], Any], min_samples: int) -> None:
        self._prepare, self._min_samples = prepare, min_samples
        self._before = self._samples = np.zeros(0, np.float32)
        self._rate, self._start_seconds = 0, 0.0

    def feed(self, piece: Sound) -> Iterator[Unit]:
        if not self._rate:
            self._rate, self._start_seconds = piece.sample_rate, piece.start_seconds
        self._samples = np.concatenate([self._samples, piece.samples])
        size = WINDOW_SECONDS * self._rate
        while len(self._samples) > size + _SLACK_SECONDS * self._rate:
            self._before, self._samples = self._samples[:size].copy(), self._samples[size:]
            yield self._unit(self._before, size)

    def finish(self) -> Iterator[Unit]:
        if len(self._samples) >= self._min_samples:
            lead = self._before[len(self._samples) :]
            yield self._unit(np.concatenate([lead, self._samples]), len(self._samples))

    def _unit(self, samples: Array, new: int) -> Unit:
        end = self._start_seconds = self._start_seconds + new / self._rate
        stretch = Stretch(end - len(samples) / self._rate, end, new / self._rate)
        return Unit(self._prepare(samples), samples.nbytes, stretch)


def combine_windows(outputs: list[Array], notes: list[Stretch], output: Output) -> Fields:
    starts, ends, weights = np.array(notes).T
    if output == "pooled":
        return {"values": np.average(outputs, 0, weights).astype(np.float32)}
    spans = {"times_seconds": starts.round(6) + 0.0, "end_seconds": ends.round(6)}
    return {"values": np.stack(outputs), **spans}


class Track:
    """A whole track, which is on disk if it is long."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file, self.length = file, file.tell() // 4

    def read(self, start: int, count: int) -> Array:
        self._file.seek(4 * start)
        return np.frombuffer(self._file.read(4 * count), np.float32)


class WholeTrack(Splitter):
    """For rules that depend on the track's length, which is known only at its end."""

    def __init__(self, cut: Callable[[Track], Iterable[Unit]]) -> None:
        self._cut = cut
        self._file = tempfile.SpooledTemporaryFile(_SPOOLED_BYTES)  # noqa: SIM115

    def __del__(self) -> None:
        self._file.close()

    def feed(self, piece: Sound) -> Iterable[Unit]:
        self._file.write(piece.samples.tobytes())
        return ()

    def finish(self) -> Iterator[Unit]:
        with self._file:
            yield from self._cut(Track(self._file))
