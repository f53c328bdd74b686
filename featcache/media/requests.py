"""What a decoder is asked for, and the pieces that it answers with."""

from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from featcache.features.fingerprints import Signature
from featcache.features.outcomes import OK, Outcome

# Part of the key of every feature that reads media. Raise it when decoded output changes.
DECODER_VERSION = "1"

SamplingRule = Literal["uniform", "per_second", "linspace"]


class Sampling(NamedTuple):
    num_frames: int
    rule: SamplingRule | Literal["clip_ends", "pairs"] = "uniform"
    square_pixels: bool = True
    fps: float = 1.0  # of the rule "pairs", for which `num_frames` is the most


class Slots(NamedTuple):
    """The places that one frame takes among those that a sampling picks."""

    indices: tuple[int, ...]
    total: int


class Span(NamedTuple):
    """Seconds from the file's first frame, or from its first sample if it has no video."""

    start: float | None = None
    end: float | None = None


class Request(NamedTuple):
    path: str
    samplings: tuple[Sampling, ...] = ()
    sample_rates: tuple[int, ...] = ()
    span: Span = Span()
    signature: Signature | None = None  # if given, the file must still have it
    threads: int = 1
    header_only: bool = False  # the report then holds only `declared_seconds`


class Frame(NamedTuple):
    """Frames arrive in order of time, and before any sound."""

    pixels: NDArray[np.uint8]  # RGB, (height, width, 3)
    time_seconds: float
    slots: dict[Sampling, Slots]  # for each sampling that picked it

    @property
    def place(self) -> Slots:
        """In the one sampling that a reader of frames is given."""
        (slots,) = self.slots.values()
        return slots


class Sound(NamedTuple):
    """A block of mono samples that follows on from the last block at that rate."""

    samples: NDArray[np.float32]
    sample_rate: int
    start_seconds: float


class Restart(NamedTuple):
    """Drop the pieces received so far; they will come again."""


class Report(NamedTuple):
    """The last piece. An outcome speaks only for a stream that was asked for."""

    video: Outcome = OK
    audio: Outcome = OK
    audio_seconds: float = 0.0  # the track's length according to its packets
    declared_seconds: float = 0.0


Piece = Frame | Sound | Restart | Report


class PassingFault(Exception):
    """The machine's fault and not the file's, so never recorded as the item's outcome."""
