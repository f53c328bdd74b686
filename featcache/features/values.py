"""A row's named arrays, and the values that users see in their place."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from featcache.features.spec import Kind

Array = NDArray[Any]
# "values" is the feature itself; the others, such as "times_seconds", describe it.
Fields = dict[str, Array]


class Segment(NamedTuple):
    """A stretch of speech, timed from the file's first frame."""

    start_seconds: float
    end_seconds: float
    text: str


@dataclass(frozen=True)
class Transcript:
    text: str
    language: str  # the code of the language spoken longest, such as "en"
    segments: tuple[Segment, ...]

    def fields(self) -> Fields:
        details = {"language": self.language, "segments": self.segments}
        return {"values": utf8(self.text), "details": utf8(json.dumps(details, ensure_ascii=False))}


def ranges(starts: Array, lengths: Array) -> Array:
    """The positions in all these stretches, end to end."""
    shifts: Array = np.repeat(starts - (np.cumsum(lengths) - lengths), lengths)
    return shifts + np.arange(len(shifts))


def utf8(text: str) -> Array:
    return np.frombuffer(text.encode(), np.uint8)


def to_value(kind: Kind, field: Callable[[str], Array]) -> Array | str | Transcript:
    """`field` gives a row's array by its name."""
    if kind in ("fixed", "ragged"):
        return field("values")
    text = field("values").tobytes().decode()
    if kind == "text":
        return text
    details = json.loads(field("details").tobytes())
    return Transcript(text, details["language"], tuple(Segment(*s) for s in details["segments"]))


def in_float16(fields: Fields) -> Fields:
    """A teacher's float32 arrays as they are stored. An overflow is refused at the commit."""
    with np.errstate(over="ignore"):
        return {n: a.astype(np.float16) if a.dtype == np.float32 else a for n, a in fields.items()}


def unit_length(vectors: Array) -> Array:
    """float32, of length one along the last axis. A zero vector stays zero."""
    vectors = vectors.astype(np.float32, copy=False)
    scaled: Array = vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-12)
    return scaled
