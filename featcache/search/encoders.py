"""A query's text or example through the model behind a feature. A text loads only a text tower."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from featcache.errors import InputError
from featcache.features.outcomes import Outcome
from featcache.features.pooling import pooled_field
from featcache.features.spec import Checkpoint, FeatureSpec
from featcache.features.values import Array, unit_length

if TYPE_CHECKING:
    from featcache.backbones import clap
    from featcache.backbones.clip import TextTower
    from featcache.backbones.compute import Compute

_CLAP_TOKENS = 77


def _compute() -> "Compute":
    """Weights stay in their mapped file, because copying them takes longer than one query."""
    import torch

    from featcache.backbones.compute import Compute

    return Compute(torch.device("cpu")).reference


def check_length(count: int, most: int, model: str) -> None:
    if count > most:
        raise InputError(
            f"The query has {count} tokens and {model} reads {most}. Shorten it, or search words "
            "alone, as with --features whisper."
        )


def clip_tower(checkpoint: Checkpoint) -> "TextTower":
    return _clip_tower(checkpoint.model_dump_json())


@lru_cache(maxsize=2)
def _clip_tower(checkpoint: str) -> "TextTower":
    from featcache.backbones.clip import load_text_tower

    return load_text_tower(Checkpoint.model_validate_json(checkpoint), _compute())


def clip_vectors(checkpoint: Checkpoint, texts: Sequence[str]) -> Array:
    return _clip_vectors(checkpoint.model_dump_json(), tuple(texts))


@lru_cache(maxsize=8)
def _clip_vectors(checkpoint: str, texts: tuple[str, ...]) -> Array:
    tower = _clip_tower(checkpoint)
    check_length(max(map(tower.count_tokens, texts)), tower.max_tokens, "CLIP")
    return unit_length(np.stack([row["values"] for row in tower.encode(texts)]))


@lru_cache(maxsize=1)
def _clap_tower(checkpoint: str) -> "clap.TextTower":
    from featcache.backbones.clap import TextTower

    return TextTower(Checkpoint.model_validate_json(checkpoint), _compute())


def _clap_vector(checkpoint: Checkpoint, text: str) -> Array:
    tower = _clap_tower(checkpoint.model_dump_json())
    check_length(len(tower.pieces(text)), _CLAP_TOKENS - 2, "CLAP")
    return unit_length(tower([text], _CLAP_TOKENS)[0])


_TEXT_SIDES: dict[str, Callable[[Checkpoint, str], Array]] = {
    "clip": lambda checkpoint, text: clip_vectors(checkpoint, [text])[0],
    "clap": _clap_vector,
}


def text_vector(spec: FeatureSpec, text: str) -> Array:
    """Of unit length, in the space of a `clip` or `clap` feature."""
    return _TEXT_SIDES[spec.teacher](spec.weights, text)


def example_vector(spec: FeatureSpec, path: str | Path) -> Array | Outcome:
    from featcache.teachers import teacher_of
    from featcache.teachers.one_file import encode_file

    fields = encode_file(spec, path, lambda: teacher_of(spec).load(spec.weights, _compute()))
    return (
        fields if isinstance(fields, Outcome) else pooled_field(np.atleast_2d(fields["values"]))[0]
    )
