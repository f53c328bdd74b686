"""From the evidence of several features to the best items."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np

from featcache.features.snapshot import Snapshot
from featcache.features.values import Array
from featcache.search.evidence import Evidence, Sense

_NOTABLE_BONUS = 0.02  # below this, the picture gives the moment
# Beside a picture, sound counts by how far its cosine exceeds that of CLAP's usual match.
_USUAL_SOUND_MATCH, _SOUND_WEIGHT = 0.2, 0.4


@dataclass(frozen=True)
class Hit:
    id: str
    score: float
    time_seconds: float | None  # the best moment, from the file's first frame, if there are times
    matched: str  # the feature that the moment comes from
    text: str | None  # the words, if they are the match
    path: str


class Hits(list[Hit]):
    """Best first."""

    def __init__(self, hits: Iterable[Hit], **about: Any) -> None:
        super().__init__(hits)
        self.how: str | None = about.get("how")  # if the ranking is approximate or incomplete
        self.trace: str | None = about.get("trace")  # of an edit's effects
        self.description: str | None = about.get("description")  # of the clip that was looked for


def best_positions(scores: Array, top: int) -> Array:
    """Of equal scores the earlier item comes first. None is -inf."""
    least = np.partition(scores, -top)[-top] if top < len(scores) else -np.inf
    chosen = np.flatnonzero(scores >= max(least, np.finfo(np.float32).min))
    best: Array = chosen[np.argsort(-scores[chosen], kind="stable")[:top]]
    return best


def hit_at(data: Snapshot, position: int, score: float, source: Evidence) -> Hit:
    item, (seconds, words) = data.items[position], source.moment(position)
    path = os.fsencode(item.path).decode(errors="backslashreplace")
    seconds = None if seconds is None else round(seconds, 2)
    return Hit(item.id, round(float(score), 4), seconds, source.feature, words, path)


def ranked(data: Snapshot, evidence: Sequence[Evidence], top: int, ignored: Array) -> list[Hit]:
    """The picture's cosine, or else the sound's, plus a bonus from each other sense."""
    senses: dict[Sense, list[Evidence]] = {}
    for each in evidence:
        senses.setdefault(each.sense, []).append(each)
    scores = {s: reduce(np.maximum, (e.scores for e in some)) for s, some in senses.items()}
    main = next((sense for sense in scores if sense in ("picture", "sound")), next(iter(scores)))
    total, usual = scores[main].copy(), 0.0
    bonuses = {sense: each for sense, each in scores.items() if sense != main}
    if "sound" in bonuses:
        bonuses["sound"] = _SOUND_WEIGHT * (bonuses["sound"] - _USUAL_SOUND_MATCH)
    if bonuses:
        seen = np.isfinite(total)
        # An item with no picture neither shows the text nor contradicts it.
        usual = float(np.median(total[seen])) if main in ("picture", "sound") and seen.any() else 0
        total[~seen & reduce(np.logical_or, map(np.isfinite, bonuses.values()))] = usual
        total += sum(np.maximum(each, 0) for each in bonuses.values())
    total[ignored] = -np.inf

    def source(position: int) -> Evidence:
        lead = {sense: each[position] for sense, each in bonuses.items()}
        own = scores[main][position]
        lead = {main: max(own - usual, _NOTABLE_BONUS) if np.isfinite(own) else -np.inf, **lead}
        return max(senses[max(lead, key=lead.__getitem__)], key=lambda each: each.scores[position])

    return [hit_at(data, at, total[at], source(at)) for at in best_positions(total, top).tolist()]
