"""From a text to the clips that show it or say it."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from featcache.errors import InputError, unknown
from featcache.features.snapshot import Snapshot, open_snapshot
from featcache.search.evidence import SEARCHERS, Evidence, QueryEncoder

_NOTABLE_BONUS = 0.02  # below this, the picture gives the moment


@dataclass(frozen=True)
class Hit:
    id: str
    score: float
    time_seconds: float  # the best moment, from the file's first frame
    matched: str  # the feature that the moment comes from
    text: str | None  # what is said there, if that is the match
    path: str


def search(
    text: str,
    store: str | Path | Snapshot,
    *,
    top: int = 10,
    features: Iterable[str] = (),
    name: str | None = None,
) -> list[Hit]:
    """The `top` items, best first, by `features` or else by every searchable feature.

    An item's score is its picture's cosine to the text, plus a bonus if its speech matches.
    """
    text = " ".join(text.encode(errors="replace").decode().split())
    if not text:
        raise InputError("The query is empty. Say what to look for, as in: 'a dog on a beach'.")
    if top < 1:
        raise InputError(f"top must be 1 or more, not {top}.")
    data = store if isinstance(store, Snapshot) else open_snapshot(store, name)
    encoder = QueryEncoder(text)
    evidence = [
        SEARCHERS[data[feature].spec.teacher](data, data[feature], encoder)
        for feature in _searchable(data, list(features))
    ]
    pictures = [each for each in evidence if each.is_picture]
    speech = [each for each in evidence if not each.is_picture]
    scores, bonus = _best_of(pictures, len(data)), _best_of(speech, len(data))
    known = (np.isfinite(scores) | np.isfinite(bonus)) & ~data.items.is_query
    # An item with no picture neither shows the text nor contradicts it.
    neutral = np.median(scores[np.isfinite(scores)]) if np.isfinite(scores).any() else 0.0
    scores = np.where(np.isfinite(scores), scores, neutral)
    total = np.where(known, scores + (np.maximum(bonus, 0) if pictures else bonus), -np.inf)

    hits = []
    for position in np.argsort(-total, kind="stable")[: min(top, known.sum())].tolist():
        seen = any(np.isfinite(each.scores[position]) for each in pictures)
        by_speech = not seen or bonus[position] > max(scores[position] - neutral, _NOTABLE_BONUS)
        source = max(speech if by_speech else pictures, key=lambda each: each.scores[position])
        item, (seconds, words) = data.items[position], source.moment(position)
        path = os.fsencode(item.path).decode(errors="backslashreplace")
        score = round(float(total[position]), 4)
        hits.append(Hit(item.id, score, round(seconds, 2), source.feature, words, path))
    return hits


def _best_of(evidence: list[Evidence], count: int) -> np.ndarray:
    return np.asarray(
        np.max([np.full(count, -np.inf), *(each.scores for each in evidence)], axis=0)
    )


def _searchable(data: Snapshot, wanted: list[str]) -> list[str]:
    specs = data.record.bindings
    usable = [
        name
        for teacher in SEARCHERS
        for name in data.made_by(teacher)
        if specs[name].settings.get("output") != "tokens"
    ]
    for name in wanted:
        if name not in usable:
            raise InputError(unknown("searchable feature", name, usable))
    if not usable:
        raise InputError(
            f"The dataset {data.name!r} has nothing to search. Run: featcache extract SOURCE "
            f"--features clip,whisper --store {data.store.root}"
        )
    return wanted or usable
