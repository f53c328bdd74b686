"""Cutting a stream of sound into windows of speech for Whisper, with Silero VAD. No torch."""

import importlib.util
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from featcache.features.values import Array

SAMPLE_RATE = 16000
WINDOW_SAMPLES = 30 * SAMPLE_RATE

_STEP, _CONTEXT = 512, 64  # Silero scores 32 ms at a time, seeing a little of what came before
_STEP_SECONDS = _STEP / SAMPLE_RATE
_SURE, _ON, _OFF = 0.8, 0.5, 0.35
# In steps.
_MIN_SPEECH, _MIN_PAUSE, _MARGIN, _WINDOW = 7, 10, 12, WINDOW_SAMPLES // _STEP


class Window(NamedTuple):
    samples: Array  # 30 s at most, with the pauses left in so that times stay true
    start_seconds: float
    speech: tuple[tuple[float, float], ...]  # seconds from the window's start
    clarity: float = 1.0  # the share of that speech which the detector is sure of

    @property
    def seconds(self) -> float:
        return len(self.samples) / SAMPLE_RATE

    def after(self, seconds: float) -> "Window":
        speech = tuple((max(0.0, a - seconds), b - seconds) for a, b in self.speech if b > seconds)
        samples = self.samples[round(seconds * SAMPLE_RATE) :]
        return Window(samples, self.start_seconds + seconds, speech, self.clarity)

    def speech_seconds(self, start: float = 0, end: float = np.inf) -> float:
        return sum(max(0.0, min(b, end) - max(a, start)) for a, b in self.speech)


def vad_file() -> Path:
    """Found without importing the package, which would set torch's thread count to one."""
    package = importlib.util.find_spec("silero_vad")
    assert package is not None and package.origin is not None
    return Path(package.origin).parent / "data" / "silero_vad_16k_sequence.onnx"


@cache
def _vad() -> Any:
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.inter_op_num_threads = options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(vad_file(), options, ["CPUExecutionProvider"])


class SpeechWindows:
    """Holds about one window of sound, however long the stream is."""

    def __init__(self, start_seconds: float, use_vad: bool) -> None:
        self._start_seconds, self._use_vad = start_seconds, use_vad
        self._samples = np.zeros(0, np.float32)
        self._scores = np.zeros(0, np.float32)  # one for each whole step of `_samples`
        self._dropped_steps = 0
        self._context = np.zeros(_CONTEXT, np.float32)
        self._state = {name: np.zeros((1, 1, 128), np.float32) for name in "hc"}

    def feed(self, samples: Array) -> Iterator[Window]:
        self._samples = np.concatenate([self._samples, samples])
        self._score(self._samples[len(self._scores) * _STEP : len(self._samples) // _STEP * _STEP])
        return self._cut(final=False)

    def finish(self) -> Iterator[Window]:
        rest = self._samples[len(self._scores) * _STEP :]
        self._score(np.pad(rest, (0, -len(rest) % _STEP)))
        return self._cut(final=True)

    def _score(self, samples: Array) -> None:
        scores = np.ones(len(samples) // _STEP, np.float32)
        if self._use_vad and len(samples):
            joined = np.concatenate([self._context, samples])
            steps = np.lib.stride_tricks.sliding_window_view(joined, _CONTEXT + _STEP)[::_STEP]
            inputs = {"input": np.ascontiguousarray(steps), **self._state}
            scores, self._state["h"], self._state["c"] = _vad().run(
                ["speech_probs", "hn", "cn"], inputs
            )
            self._context = joined[-_CONTEXT:]
        self._scores = np.concatenate([self._scores, scores.ravel()])

    def _cut(self, final: bool) -> Iterator[Window]:
        while regions := _speech_regions(self._scores):
            lead = max(0, regions[0][0] - _MARGIN)
            self._drop(lead)
            if not final and len(self._scores) < _WINDOW + _MIN_PAUSE + _MIN_SPEECH:
                return
            regions = [(a - lead, b - lead) for a, b in regions]
            end = self._window_end(regions)
            speech = tuple(
                (a * _STEP_SECONDS, min(b, end) * _STEP_SECONDS) for a, b in regions if a < end
            )
            start_seconds = self._start_seconds + self._dropped_steps * _STEP_SECONDS
            spoken = np.concatenate([self._scores[a : min(b, end)] for a, b in regions])
            clarity = float(np.mean(spoken >= _SURE))
            yield Window(self._samples[: end * _STEP].copy(), start_seconds, speech, clarity)
            self._drop(end)
        self._drop(max(0, len(self._scores) - _MARGIN - _MIN_SPEECH - _MIN_PAUSE))

    def _window_end(self, regions: list[tuple[int, int]]) -> int:
        """After the last stretch of speech that fits; failing that, at the quietest late moment."""
        inside = sum(end <= _WINDOW for _, end in regions)
        if not inside:
            smooth = np.convolve(self._scores[_WINDOW // 2 : _WINDOW + 2], np.ones(5), "valid")
            return _WINDOW // 2 + len(smooth) + 1 - int(smooth[::-1].argmin())
        end = regions[inside - 1][1]
        halfway = (end + regions[inside][0]) // 2 if inside < len(regions) else len(self._scores)
        return min(end + _MARGIN, halfway, _WINDOW)

    def _drop(self, steps: int) -> None:
        self._samples, self._scores = self._samples[steps * _STEP :], self._scores[steps:]
        self._dropped_steps += steps


def _speech_regions(scores: Array) -> list[tuple[int, int]]:
    """Speech starts at a score of `_ON`, and ends where scores stay below `_OFF` for a pause."""
    regions: list[list[int]] = []
    for step, score in enumerate(scores.tolist()):
        if regions and step - regions[-1][1] < _MIN_PAUSE and score >= _OFF:
            regions[-1][1] = step + 1
        elif score >= _ON:
            regions.append([step, step + 1])
    return [(start, end) for start, end in regions if end - start >= _MIN_SPEECH]
