"""How well each item matches a text, according to one feature."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import TYPE_CHECKING

import numpy as np

from featcache.errors import InputError
from featcache.features.outcomes import WITH_VALUE
from featcache.features.pooling import pooled_vectors
from featcache.features.reader import Feature
from featcache.features.snapshot import Snapshot
from featcache.features.spec import Checkpoint
from featcache.features.values import Array, Transcript, to_value, unit_length
from featcache.search.words import match_words

if TYPE_CHECKING:
    from featcache.backbones.clip import TextTower

# CLIP's cosines run from about 0.15 to 0.35, so the exact words outrank any picture.
_SPEECH_BONUS = 0.25
# Any two texts are close in CLIP's space. A transcript counts by how far it is closer than these.
_SMALL_TALK = (
    "Well, I don't know, that is what they told me.",
    "Okay, so now we are going to take a look at this one.",
    "Thank you all very much for being here today.",
)


@dataclass(frozen=True)
class Evidence:
    feature: str
    is_picture: bool
    scores: Array  # for each item: a cosine, or a speech bonus; -inf where it has no value
    moment: Callable[[int], tuple[float, str | None]]  # an item's best time, and the words there


class QueryEncoder:
    def __init__(self, text: str) -> None:
        self.text = text
        self._vectors: dict[str, Array] = {}

    def vectors(self, checkpoint: Checkpoint) -> Array:
        """Unit vectors of the query and then the small talk, from the model behind a feature."""
        if checkpoint.identity not in self._vectors:
            tower = _text_tower(checkpoint.model_dump_json())
            if (count := tower.count_tokens(self.text)) > tower.max_tokens:
                raise InputError(
                    f"The query has {count} tokens and CLIP reads {tower.max_tokens}. Shorten it, "
                    "or search speech alone with --features whisper."
                )
            rows = tower.encode([self.text, *_SMALL_TALK])
            self._vectors[checkpoint.identity] = unit_length(np.stack([r["values"] for r in rows]))
        return self._vectors[checkpoint.identity]


@lru_cache(maxsize=2)
def _text_tower(checkpoint_json: str) -> "TextTower":
    import torch

    from featcache.backbones.clip import load_text_tower
    from featcache.backbones.compute import Compute

    checkpoint = Checkpoint.model_validate_json(checkpoint_json)
    return load_text_tower(checkpoint, Compute(torch.device("cpu")).reference)


def _valued(feature: Feature) -> tuple[Array, Array]:
    """The positions that have a value, and scores that are all -inf."""
    has_value = feature.rows.where(*WITH_VALUE)
    return np.flatnonzero(has_value), np.full(len(has_value), -np.inf)


def _transcript(feature: Feature, position: int) -> Transcript:
    transcript = to_value("transcript", partial(feature.rows.field, position))
    assert isinstance(transcript, Transcript)
    return transcript


def _pictures(data: Snapshot, feature: Feature, query: QueryEncoder) -> Evidence:
    positions, scores = _valued(feature)
    vector = query.vectors(feature.spec.weights)[0]
    for block in np.split(positions, range(2**14, len(positions), 2**14)) if len(positions) else ():
        scores[block] = pooled_vectors(feature, block) @ vector

    def moment(position: int) -> tuple[float, None]:
        fields = feature.rows.fields(position)
        return float(
            fields["times_seconds"][np.argmax(unit_length(fields["values"]) @ vector)]
        ), None

    return Evidence(feature.name, True, scores, moment)


def _words(data: Snapshot, feature: Feature, query: QueryEncoder) -> Evidence:
    positions, scores = _valued(feature)
    matches = match_words(query.text, [_transcript(feature, position) for position in positions])
    # Squared, so that a word or two in common with a description of a picture counts for little.
    scores[positions] = [_SPEECH_BONUS * m.coverage**2 if m.coverage else -np.inf for m in matches]

    def moment(position: int) -> tuple[float, str]:
        segment = matches[int(np.searchsorted(positions, position))].segment
        return segment.start_seconds, segment.text

    return Evidence(feature.name, False, scores, moment)


def _meaning(data: Snapshot, feature: Feature, query: QueryEncoder) -> Evidence:
    positions, scores = _valued(feature)
    if len(positions):
        vector, *small_talk = query.vectors(feature.spec.weights)
        floor = min(max(vector @ each for each in small_talk), 0.95)
        closeness = (pooled_vectors(feature, positions) @ vector - floor) / (1 - floor)
        scores[positions] = _SPEECH_BONUS * closeness**3

    def moment(position: int) -> tuple[float, str]:
        transcripts = data.read("whisper", feature.spec.inputs["whisper"])
        segment = match_words(query.text, [_transcript(transcripts, position)])[0].segment
        return segment.start_seconds, segment.text

    return Evidence(feature.name, False, scores, moment)


SEARCHERS: dict[str, Callable[[Snapshot, Feature, QueryEncoder], Evidence]] = {
    "clip": _pictures,
    "whisper": _words,
    "clip_speech": _meaning,
}
