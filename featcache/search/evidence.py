"""How well each item matches a query, according to one feature."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import Literal, NamedTuple

import numpy as np

from featcache.features.outcomes import WITH_VALUE
from featcache.features.pooling import PooledRows
from featcache.features.reader import Feature
from featcache.features.snapshot import Snapshot
from featcache.features.values import Array, Segment, Transcript, to_value, unit_length
from featcache.search.encoders import clip_vectors, text_vector
from featcache.search.words import match_words, may_match

Sense = Literal["picture", "sound", "speech", "description"]

# CLIP's cosines run from about 0.15 to 0.35, so the exact words outrank any picture. A description
# only restates the picture, and so counts for less.
_WORDS_BONUS: dict[Sense, float] = {"speech": 0.25, "description": 0.1}
# Any two texts are close in CLIP's space. A transcript counts by how far it is closer than these.
_SMALL_TALK = (
    "Well, I don't know, that is what they told me.",
    "Okay, so now we are going to take a look at this one.",
    "Thank you all very much for being here today.",
)


class Moment(NamedTuple):
    seconds: float | None = None
    words: str | None = None


@dataclass(frozen=True)
class Evidence:
    feature: str
    sense: Sense
    scores: Array  # for each item, -inf without a value: cosines of pictures or sound, else a bonus
    moment: Callable[[int], Moment]  # of the item at that position


def _pooled(feature: Feature) -> PooledRows:
    """Made once for as long as the caller keeps its snapshot."""
    if "_pooled" not in vars(feature):
        vars(feature)["_pooled"] = PooledRows(feature)
    found: PooledRows = vars(feature)["_pooled"]
    return found


def by_vector(feature: Feature, vector: Array) -> Evidence:
    def moment(position: int) -> Moment:
        fields = feature.rows.fields(position)
        if "times_seconds" not in fields:
            return Moment()
        return Moment(
            float(fields["times_seconds"][np.argmax(unit_length(fields["values"]) @ vector)])
        )

    sense: Sense = "sound" if feature.spec.teacher == "clap" else "picture"
    return Evidence(feature.name, sense, _pooled(feature).cosines(vector), moment)


def _by_text(data: Snapshot, feature: Feature, text: str) -> Evidence:
    with ThreadPoolExecutor(1) as thread:  # the vectors are checked while the model loads
        checked = thread.submit(_pooled, feature)
        vector = text_vector(feature.spec, text)
    checked.result()
    return by_vector(feature, vector)


def _transcript(feature: Feature, position: int) -> Transcript:
    value = to_value(feature.spec.kind, partial(feature.rows.field, position))
    if isinstance(value, Transcript):
        return value
    return Transcript(str(value), "", (Segment(np.nan, np.nan, str(value)),))


def _spoken(segment: Segment) -> Moment:
    return Moment(None if np.isnan(segment.start_seconds) else segment.start_seconds, segment.text)


def _by_words(data: Snapshot, feature: Feature, text: str) -> Evidence:
    sense: Sense = "speech" if feature.spec.kind == "transcript" else "description"
    positions, among = may_match(text, feature), int(feature.rows.where(*WITH_VALUE).sum())
    matches = match_words(text, [_transcript(feature, position) for position in positions], among)
    scores = np.full(len(data), -np.inf, np.float32)
    # Squared, so that a word or two in common with a description of a picture counts for little.
    scores[positions] = [_WORDS_BONUS[sense] * m.coverage**2 or -np.inf for m in matches]
    return Evidence(
        feature.name,
        sense,
        scores,
        lambda position: _spoken(matches[int(np.searchsorted(positions, position))].segment),
    )


def _by_meaning(data: Snapshot, feature: Feature, text: str) -> Evidence:
    (vector,) = clip_vectors(feature.spec.weights, [text])
    floor = min(float((clip_vectors(feature.spec.weights, _SMALL_TALK) @ vector).max()), 0.95)
    closeness = (_pooled(feature).cosines(vector) - floor) / (1 - floor)

    def moment(position: int) -> Moment:
        transcripts = data.read("whisper", feature.spec.inputs["whisper"])
        return _spoken(match_words(text, [_transcript(transcripts, position)])[0].segment)

    return Evidence(feature.name, "speech", _WORDS_BONUS["speech"] * closeness**3, moment)


SEARCHERS: dict[str, Callable[[Snapshot, Feature, str], Evidence]] = {
    "clip": _by_text,
    "clap": _by_text,
    "whisper": _by_words,
    "clip_speech": _by_meaning,
    "qwen_caption": _by_words,
}
