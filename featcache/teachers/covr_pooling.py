"""From a description's states to one vector: the paper's way, and those of its released code."""

import re
from collections.abc import Callable, Sequence
from typing import Literal

import numpy as np

from featcache.features.values import Array
from featcache.teachers import covr_words as words

Pooling = Literal[
    "classes",
    "released",
    "graduated",
    "two_level",
    "basic",
    "mean",
    "max",
    "last",
    "mean_last",
    "mean_max",
]

_HIGH, _MIDDLE, _LOW = 1.0, 0.3, 0.1
# By the first two letters of a Penn Treebank tag. All other tags are function words or marks.
_TAG_WEIGHTS = {"NN": _HIGH, "VB": _HIGH, "FW": _HIGH, "JJ": _MIDDLE, "RB": _MIDDLE, "CD": _MIDDLE}
# A character that spans several tokens is U+FFFD in each.
_WORD = re.compile(r"\w+n['\u2019]t\b|['\u2019](?:s|re|ve|ll|d|m)\b|[\w\ufffd]+(?:-\w+)*|\S")
_MARKS = ".,!?;:()[]{}\"'-/\\"


def pool(states: Array, pieces: Sequence[str], pooling: Pooling, ended: bool = False) -> Array:
    """float32, not normalised, from a state for each token. `pieces` are the tokens, each decoded
    on its own; `ended` says that the last is the end token."""
    states = states.astype(np.float32)
    if pooling == "classes":
        weights = class_weights(pieces[: len(pieces) - ended]) + [_LOW] * ended
    elif pooling in _RULES:
        weights = piece_weights(pieces, pooling)
    else:
        parts = {"mean": states.mean(0), "max": states.max(0), "last": states[-1]}
        return np.concatenate([parts[name] for name in pooling.split("_")])
    pooled: Array = np.array(weights, np.float32) @ states / np.float32(sum(weights) + 1e-8)
    return pooled


def class_weights(pieces: Sequence[str]) -> list[float]:
    """Actions, objects and states; attributes and scene words; function words. A piece takes the
    class of its word, or the highest if it spans several."""
    from textblob.en.taggers import PatternTagger

    text = "".join(pieces)
    found = list(_WORD.finditer(text))
    tagged = PatternTagger().tag(" ".join(word[0] for word in found), tokenize=False)
    by_character = np.full(len(text), _LOW)
    for match, (word, tag) in zip(found, tagged if found else [], strict=True):
        by_character[slice(*match.span())] = _class_weight(word.lower(), tag)
    ends = np.cumsum([len(piece) for piece in pieces], dtype=int)
    return [float(part.max(initial=_LOW)) for part in np.split(by_character, ends)[:-1]]


def _class_weight(word: str, tag: str) -> float:
    """The tagger knows no scene words or auxiliaries, and takes a mark it lacks for a noun."""
    if word in words.SCENE or word.isdigit():
        return _MIDDLE
    if word in words.AUXILIARIES or re.search(r"^[^\w\ufffd]|n\Wt$", word):
        return _LOW
    return _TAG_WEIGHTS.get(tag[:2], _LOW)


def piece_weights(pieces: Sequence[str], scheme: str) -> list[float]:
    return [_RULES[scheme](piece.strip().lower()) for piece in pieces]


def _released(piece: str) -> float:
    if piece in _MARKS:  # as released: also the empty piece, and marks that are neighbours here
        return 0.1
    if piece in words.STOP:
        return 0.3
    if piece in words.FILLERS:
        return 0.1
    if piece.isdigit():
        return 0.7
    if len(piece) <= 2:
        return 0.4
    if piece.startswith(("\u2581", "##")):
        return 0.3 if piece.lstrip("\u2581#") in words.STOP else 0.8
    return 1.0


def _graduated(piece: str) -> float:
    if piece.startswith("<") and piece.endswith(">"):
        return 0.0
    return 0.2 if piece in words.STOP else 0.5 if len(piece) <= 2 else 1.0


def _two_levels(stop_words: frozenset[str]) -> Callable[[str], float]:
    return lambda piece: 0.1 if piece in stop_words or piece.startswith("<") else 1.0


_RULES = {
    "released": _released,
    "graduated": _graduated,
    "two_level": _two_levels(words.STOP),
    "basic": _two_levels(words.BASIC),
}
