"""`whisper`: a transcript with its language and timed segments, or `no_speech`."""

import importlib.util
import math
import os
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, Literal

from pydantic import Field, field_validator, model_validator

from featcache.backbones.checkpoints import Resolver
from featcache.backbones.speech_windows import SAMPLE_RATE, vad_file
from featcache.backbones.whisper_files import full_name, is_reference_file, locate_whisper
from featcache.errors import InputError, unknown
from featcache.features.fingerprints import digest_file
from featcache.features.items import ItemTable
from featcache.features.spec import Checkpoint, FeatureSpec, Kind
from featcache.teachers import whisper_runners
from featcache.teachers.base import (
    Assurance,
    Cost,
    Location,
    Reads,
    Runner,
    Teacher,
    TeacherSettings,
    transformer_flops,
)

if TYPE_CHECKING:
    from featcache.backbones.compute import Compute

_VOCABULARY = 51866  # at most


class WhisperSettings(TeacherSettings):
    unkeyed = frozenset({"model", "transcripts"})

    model: Location = "small"
    engine: Literal["featcache", "openai-whisper"] = "featcache"
    transcripts: str | None = Field(None, min_length=1)
    language: str = "auto"
    task: Literal["transcribe", "translate"] = "transcribe"
    vad: bool = True

    _full_name = field_validator("model")(full_name)

    @field_validator("transcripts")
    @classmethod
    def _absolute(cls, path: str | None) -> str | None:
        return path and os.path.abspath(os.path.expanduser(path))

    @model_validator(mode="before")
    @classmethod
    def _engine_for_file(cls, given: Any) -> Any:
        if isinstance(given, dict) and is_reference_file(str(given.get("model"))):
            if given.get("engine") == "featcache":
                raise ValueError("Only engine=openai-whisper opens a .pt file")
            return {"engine": "openai-whisper"} | given
        return given


class Whisper(Teacher[WhisperSettings]):
    settings_type = WhisperSettings

    @classmethod
    def of(cls, settings: WhisperSettings) -> Teacher[Any]:
        from featcache.teachers.transcripts import GivenTranscripts

        if settings.transcripts:
            return GivenTranscripts(settings)
        return Whisper(settings) if settings.engine == "featcache" else _Reference(settings)

    @property
    def reads(self) -> Reads:
        return Reads(sample_rate=SAMPLE_RATE)

    @property
    def kind(self) -> Kind:
        return "transcript"

    def checkpoint(self, resolver: Resolver) -> Checkpoint:
        checkpoint = resolver.resolve("whisper", self.settings.model, locate_whisper)
        if "languages" in checkpoint.config:  # only its library knows those of a .pt file
            self._check_language(checkpoint.config["languages"])
        return checkpoint

    def _check_language(self, codes: Iterable[str]) -> None:
        languages = ["auto", *(codes or ["en"])]
        if self.settings.language not in languages:
            raise InputError(unknown("Whisper language", self.settings.language, languages))

    def versions(self) -> dict[str, str]:
        detector = {"speech detector": digest_file(vad_file()).hex()} if self.settings.vad else {}
        return super().versions() | detector

    def assurance(self, checkpoint: Checkpoint, device_type: str) -> Assurance:
        return "measured"  # on the probe's logits at every load; transcripts have no cosine

    def cost(self, checkpoint: Checkpoint, audio_seconds: float) -> Cost:
        config, windows = checkpoint.config, math.ceil(audio_seconds / 30)
        encoder = transformer_flops(1500, config["encoder_layers"], config["d_model"])
        return Cost(40 * audio_seconds, windows * encoder * 2)  # decoding takes about as long again

    def memory_bytes(self, checkpoint: Checkpoint) -> float:
        """In float32, whatever the file's type: the weights, the file while they are read from it,
        the output layer with its two passing copies, and what two lanes keep of their windows."""
        config = checkpoint.config
        blocks = 12 * config["encoder_layers"] + 16 * config["decoder_layers"]
        weights = 4 * config["d_model"] * (blocks * config["d_model"] + 4 * _VOCABULARY)
        keys = 2 * whisper_runners.cpu_batch_size(config, 4) * whisper_runners.keys_bytes(config, 4)
        return float(weights + max(checkpoint.size_bytes, keys))

    def load(self, checkpoint: Checkpoint, compute: "Compute") -> Runner:
        return whisper_runners.OwnRunner(checkpoint, compute, self.settings)


class _Reference(Whisper):
    def check_ready(self, spec: FeatureSpec, items: ItemTable) -> None:
        if importlib.util.find_spec("whisper") is None:
            raise InputError("engine=openai-whisper needs its package: pip install openai-whisper")
        from featcache.backbones.whisper_reference import languages

        self._check_language(languages(spec.weights))

    def assurance(self, checkpoint: Checkpoint, device_type: str) -> Assurance:
        return "none"

    def load(self, checkpoint: Checkpoint, compute: "Compute") -> Runner:
        return whisper_runners.ReferenceRunner(checkpoint, compute, self.settings)
