"""Reading one file's frames or sound in this process."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar, get_args

import numpy as np
from numpy.typing import NDArray

from featcache.errors import FeatcacheError, InputError
from featcache.features.outcomes import WITH_VALUE, Outcome, Status
from featcache.media.decode import decode
from featcache.media.requests import (
    Frame,
    PassingFault,
    Report,
    Request,
    Restart,
    Sampling,
    SamplingRule,
    Sound,
    Span,
)

_P = TypeVar("_P", Frame, Sound)


class MediaError(FeatcacheError):
    """The file has no such stream, or cannot be read. `status` says which."""

    def __init__(self, message: str, status: str = Status.UNREADABLE) -> None:
        super().__init__(message)
        self.status = status


@dataclass(frozen=True)
class Frames:
    pixels: NDArray[np.uint8]  # RGB, (frames, height, width, 3)
    times_seconds: NDArray[np.float64]  # when each comes on screen, from the first frame
    status: str  # "ok", or "damaged" if only part of the file could be read
    reason: str


@dataclass(frozen=True)
class Audio:
    samples: NDArray[np.float32]  # mono, in [-1, 1]
    sample_rate: int
    start_seconds: float  # of the first sample, from the first frame
    status: str
    reason: str


def read_frames(
    path: str | Path,
    num_frames: int = 12,
    *,
    sampling: SamplingRule = "uniform",
    square_pixels: bool = True,
    start_seconds: float | None = None,
    end_seconds: float | None = None,
) -> Frames:
    """Frame i is the one on screen at (i + 0.5) / num_frames of the video, or of the span."""
    if num_frames < 1 or sampling not in get_args(SamplingRule):
        rules = ", ".join(get_args(SamplingRule))
        raise InputError(f"num_frames must be 1 or more, and sampling one of {rules}.")
    wanted = Sampling(num_frames, sampling, square_pixels)
    span, threads = _span(start_seconds, end_seconds), min(os.cpu_count() or 1, 8)
    request = Request(os.fspath(path), samplings=(wanted,), span=span, threads=threads)
    pieces, outcome = _read(request, Frame)
    frames = [frame for frame in pieces for _ in frame.place.indices]
    pixels, times = np.stack([f.pixels for f in frames]), np.array([f.time_seconds for f in frames])
    return Frames(pixels, times, outcome.status.value, outcome.reason)


def read_audio(
    path: str | Path,
    sample_rate: int = 16000,
    *,
    start_seconds: float | None = None,
    end_seconds: float | None = None,
) -> Audio:
    """The whole track, or a span of it, as one array."""
    if not 1000 <= sample_rate <= 768_000:
        raise InputError(f"sample_rate must be from 1,000 to 768,000 Hz, not {sample_rate}.")
    span = _span(start_seconds, end_seconds)
    blocks, outcome = _read(Request(os.fspath(path), sample_rates=(sample_rate,), span=span), Sound)
    samples = np.concatenate([block.samples for block in blocks])
    return Audio(
        samples, sample_rate, blocks[0].start_seconds, outcome.status.value, outcome.reason
    )


def _span(start: float | None, end: float | None) -> Span:
    if not 0 <= (start or 0) < (np.inf if end is None else end):
        raise InputError(f"A span needs 0 <= start < end; got start {start} and end {end}.")
    return Span(start or None, end)


def _read(request: Request, kind: type[_P]) -> tuple[list[_P], Outcome]:
    pieces: list[_P] = []
    try:
        for piece in decode(request):
            if isinstance(piece, kind):
                pieces.append(piece)
            elif isinstance(piece, Restart):
                pieces.clear()
            elif isinstance(piece, Report):
                outcome = piece.video if request.samplings else piece.audio
    except PassingFault as fault:
        raise MediaError(str(fault), Status.MISSING) from None
    if outcome.status not in WITH_VALUE:
        raise MediaError(f"{request.path}: {outcome.reason}", outcome.status)
    return pieces, outcome
