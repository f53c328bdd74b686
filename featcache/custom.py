"""Declaring a feature of your own. Imports nothing heavy, so your module stays quick."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, TypeVar

from featcache.errors import InputError

T = TypeVar("T")

DECLARATION = "__featcache__"


@dataclass(frozen=True)
class Sample:
    """What a feature is given of one item or caption. What it did not declare is None."""

    frames: Any = None  # uint8 RGB, (frames, height, width, 3)
    times_seconds: Any = None
    audio: Any = None  # mono float32
    caption: str | None = None
    text: str | None = None
    features: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Declaration:
    frames: int | None
    audio: int | None
    captions: bool
    text: bool
    features: tuple[str, ...]
    output: Literal["fixed", "ragged", "text"]
    batch_size: int | None
    version: str
    files: tuple[str, ...]


def feature(
    *,
    frames: int | None = None,
    audio: int | None = None,
    captions: bool = False,
    text: bool = False,
    features: str | Iterable[str] = (),
    output: Literal["fixed", "ragged", "text"] = "fixed",
    batch_size: int | None = None,
    version: str | int = 1,
    files: str | Iterable[str] = (),
) -> Callable[[T], T]:
    """Make a function, or a class with `__call__`, a feature named `module:attribute`.

    It reads a number of `frames`, `audio` at a sample rate, `captions`, the item's own `text`, or
    other `features`. It is called with a `Sample`, or with a list of them if it has a
    `batch_size`, and returns an array or number, a text, or None for each. Its parameters with
    defaults are its settings. Raise `version` when its values change for a reason that lies
    outside its code and the `files` it names.
    """
    if not (frames or audio or captions or text or features):
        raise InputError("Say what the feature reads: frames, audio, captions, text or features.")
    limits = {"frames": (frames, 1, 4096), "audio": (audio, 1000, 768_000)}
    for name, (value, least, most) in (limits | {"batch_size": (batch_size, 1, 2**20)}).items():
        if value is not None and (type(value) is not int or not least <= value <= most):
            raise InputError(f"{name} must be a number from {least:,} to {most:,}, not {value!r}.")
    if output not in ("fixed", "ragged", "text"):
        raise InputError(f"output must be 'fixed', 'ragged' or 'text', not {output!r}.")
    declaration = Declaration(
        frames,
        audio,
        captions,
        text,
        _names(features),
        output,
        batch_size,
        str(version),
        _names(files),
    )

    def declare(target: T) -> T:
        setattr(target, DECLARATION, declaration)
        return target

    return declare


def _names(names: str | Iterable[str]) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else tuple(map(str, names))
