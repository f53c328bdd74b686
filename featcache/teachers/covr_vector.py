"""`covr_gallery_vector` and `covr_query_vector`: a description's stored states, pooled.

float32 (width,), of unit length. No model runs, so another pooling costs seconds.
"""

import importlib.metadata
import json
import threading
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, ClassVar

from featcache.backbones.checkpoints import Resolver
from featcache.errors import InputError
from featcache.features.fingerprints import digest_json
from featcache.features.items import ItemTable
from featcache.features.outcomes import Outcome, Status
from featcache.features.spec import Checkpoint, FeatureSpec, Kind
from featcache.features.values import Fields, unit_length
from featcache.teachers import covr_words as words
from featcache.teachers.base import Cost, Given, Reads, Runner, Settings, Splitter, Teacher, Unit
from featcache.teachers.covr_pooling import Pooling, pool

if TYPE_CHECKING:
    from featcache.backbones.compute import Compute

_USUAL_WIDTH = 4096
_EMPTY = Outcome(Status.NO_VALUE, "the model wrote an empty description")
_tagging = threading.Lock()  # the tagger fills its lexicon at first use, unguarded


class VectorSettings(Settings):
    pooling: Pooling = "classes"
    aligned: bool = False  # weigh the state at each token, and not the one that chose it


def pooled(description: Fields, settings: VectorSettings) -> Fields | Outcome:
    if not len(description["values"]):
        return _EMPTY
    states = description["states"][1:] if settings.aligned else description["states"][:-1]
    pieces, ended = json.loads(description["pieces"].tobytes()), not description["cut_off"][0]
    with _tagging:
        return {"values": unit_length(pool(states, pieces, settings.pooling, ended))}


class CovrGalleryVector(Teacher[VectorSettings]):
    settings_type = VectorSettings
    probed = False
    role: ClassVar[str] = "qwen_caption"

    @property
    def reads(self) -> Reads:
        return Reads(features=(self.role,))

    @property
    def kind(self) -> Kind:
        return "fixed"

    def readable_kinds(self, role: str) -> tuple[Kind, ...]:
        return ("text",)

    def versions(self) -> dict[str, str]:
        lists = (words.STOP, words.BASIC, words.FILLERS, words.SCENE, words.AUXILIARIES)
        versions = super().versions() | {"word list": digest_json(list(map(sorted, lists)))[:12]}
        if self.settings.pooling == "classes":
            versions["tagger"] = importlib.metadata.version("textblob")
        return versions

    def checkpoint(self, resolver: Resolver) -> Checkpoint:
        return Checkpoint(digests={}, config={}, name="no model", location="", size_bytes=0)

    def check_ready(self, spec: FeatureSpec, items: ItemTable) -> None:
        if not spec.inputs[self.role].settings.get("states"):
            raise InputError(
                f"{spec.teacher} pools the states of a qwen_caption or a covr_query, and the "
                f"{spec.inputs[self.role].teacher} that it reads keeps none. Set states=true."
            )

    def cost(self, checkpoint: Checkpoint, audio_seconds: float) -> Cost:
        return Cost(4 * _USUAL_WIDTH, 0)

    def load(self, checkpoint: Checkpoint, compute: "Compute") -> Runner:
        return _PoolingRunner(self.role, self.settings)


class CovrQueryVector(CovrGalleryVector):
    role = "covr_query"
    shares_model_with = "covr_gallery_vector"
    shared_settings = tuple(VectorSettings.model_fields)


class _PoolingRunner(Runner, Splitter):
    batch_size = 16

    def __init__(self, role: str, settings: VectorSettings) -> None:
        self._role, self._settings = role, settings

    def splitter(self) -> Splitter:
        return self

    def feed(self, piece: Given) -> Iterable[Unit]:
        fields = piece.fields[self._role]
        return [Unit(fields, fields["states"].nbytes)]

    def encode(self, batch: Sequence[Fields]) -> Sequence[Fields | Outcome]:
        return [pooled(description, self._settings) for description in batch]

    def combine(self, outputs: list[Fields | Outcome], notes: list[None]) -> Fields | Outcome:
        return outputs[0]
