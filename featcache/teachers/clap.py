"""`clap` and `clap_text`: sound and captions in CLAP's shared space. float16, of unit length."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, TypeVar

import numpy as np
from pydantic import Field

from featcache.backbones.audio_files import locate_clap
from featcache.backbones.checkpoints import Resolver
from featcache.errors import InputError
from featcache.features.outcomes import Outcome
from featcache.features.spec import Checkpoint, Kind
from featcache.features.values import Array, Fields, in_float16, unit_length
from featcache.teachers import sound
from featcache.teachers.base import (
    Cost,
    Given,
    Location,
    Reads,
    Runner,
    Splitter,
    Teacher,
    TeacherSettings,
    Unit,
    transformer_bytes,
    transformer_flops,
)
from featcache.teachers.probes import PROBE_TEXT, probe_sound

if TYPE_CHECKING:
    from featcache.backbones.compute import Compute

_SAMPLE_RATE = 48000
_USUAL_TOKENS = 12


class _ClapModelSettings(TeacherSettings):
    model: Location = "laion/clap-htsat-unfused"


class ClapSettings(_ClapModelSettings):
    output: sound.Output = "pooled"


class ClapTextSettings(_ClapModelSettings):
    context_length: int = Field(77, ge=3)  # as in training


S = TypeVar("S", bound=_ClapModelSettings)


class _ClapTeacher(Teacher[S]):
    def checkpoint(self, resolver: Resolver) -> Checkpoint:
        return resolver.resolve("clap", self.settings.model, locate_clap)


class Clap(_ClapTeacher[ClapSettings]):
    settings_type = ClapSettings

    @property
    def reads(self) -> Reads:
        return Reads(sample_rate=_SAMPLE_RATE)

    @property
    def kind(self) -> Kind:
        return "fixed" if self.settings.output == "pooled" else "ragged"

    def cost(self, checkpoint: Checkpoint, audio_seconds: float) -> Cost:
        config, dim = checkpoint.config["audio"], checkpoint.config["projection_dim"]
        windows, width = sound.count_windows(audio_seconds), config["patch_embeds_hidden_size"]
        numbers = {"pooled": dim, "windows": windows * dim, "tokens": windows * 64 * 8 * width}
        # Each stage has a quarter of the tokens at twice the width, and so the same cost.
        flops = 64 * transformer_flops(64, sum(config["depths"]), width)
        return Cost(2 * numbers[self.settings.output], windows * 3 * flops)  # small, slow products

    def memory_bytes(self, checkpoint: Checkpoint) -> float:
        config = checkpoint.config["audio"]
        width = config["patch_embeds_hidden_size"]
        return sum(transformer_bytes(n, width * 2**at) for at, n in enumerate(config["depths"]))

    def load(self, checkpoint: Checkpoint, compute: "Compute") -> Runner:
        return _AudioRunner(checkpoint, compute, self.settings.output)


class _AudioRunner(Runner):
    def __init__(self, checkpoint: Checkpoint, compute: "Compute", output: sound.Output) -> None:
        from featcache.backbones.clap import AudioTower

        self._tower, self._output = AudioTower(checkpoint, compute), output
        self.batch_size = 2 if compute.device.type == "cpu" else 64

    def splitter(self) -> Splitter:
        return sound.Windows(np.asarray, 1)

    def encode(self, batch: Sequence[Array]) -> Sequence[Array]:
        vectors, states = self._tower(batch)
        return list((states if self._output == "tokens" else vectors).cpu().numpy())

    def combine(self, outputs: list[Array], notes: list[sound.Stretch]) -> Fields | Outcome:
        if not outputs:
            return sound.TOO_SHORT
        fields = sound.combine_windows(outputs, notes, self._output)
        if self._output == "pooled":
            fields["values"] = unit_length(fields["values"])
        return in_float16(fields)

    def probe(self) -> Array:
        return np.atleast_2d(self.encode([probe_sound(_SAMPLE_RATE)])[0])[::16]


class ClapText(_ClapTeacher[ClapTextSettings]):
    settings_type = ClapTextSettings
    shares_model_with = "clap"

    @property
    def reads(self) -> Reads:
        return Reads(captions=True)

    @property
    def kind(self) -> Kind:
        return "fixed"

    def checkpoint(self, resolver: Resolver) -> Checkpoint:
        checkpoint, length = super().checkpoint(resolver), self.settings.context_length
        config = checkpoint.config["text"]
        if length > (most := config["max_position_embeddings"] - config["pad_token_id"] - 1):
            raise InputError(f"context_length is {length}, but {checkpoint.name} reads {most}.")
        return checkpoint

    def cost(self, checkpoint: Checkpoint, audio_seconds: float) -> Cost:
        config = checkpoint.config["text"]
        flops = transformer_flops(_USUAL_TOKENS, config["num_hidden_layers"], config["hidden_size"])
        return Cost(2 * checkpoint.config["projection_dim"], flops)

    def load(self, checkpoint: Checkpoint, compute: "Compute") -> Runner:
        return _TextRunner(checkpoint, compute, self.settings.context_length)


class _TextRunner(Runner, Splitter):
    def __init__(self, checkpoint: Checkpoint, compute: "Compute", context_length: int) -> None:
        from featcache.backbones.clap import TextTower

        self._tower, self._context_length = TextTower(checkpoint, compute), context_length
        self.batch_size = 256 if compute.device.type == "cpu" else 2048

    def splitter(self) -> Splitter:
        return self

    def feed(self, piece: Given) -> Iterable[Unit]:
        return [Unit(piece.caption, len(piece.caption))]

    def encode(self, batch: Sequence[str]) -> Sequence[Array]:
        return self._tower(batch, self._context_length)

    def combine(self, outputs: list[Array], notes: list[None]) -> Fields:
        return in_float16({"values": outputs[0]})

    def probe(self) -> Array:
        return np.stack(self.encode([PROBE_TEXT]))
