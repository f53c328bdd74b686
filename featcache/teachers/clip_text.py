"""`clip_text`: CLIP's embedding of each caption. float16 (dim,), not normalised."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, ClassVar, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from featcache.backbones.checkpoints import Resolver
from featcache.errors import InputError
from featcache.features.outcomes import Outcome
from featcache.features.spec import Checkpoint, Kind
from featcache.features.values import Array, Fields, in_float16
from featcache.teachers.base import Cost, Given, Reads, Runner, Splitter, Unit, transformer_flops
from featcache.teachers.clip_base import ClipModelSettings, ClipTeacher
from featcache.teachers.probes import PROBE_TEXT

if TYPE_CHECKING:
    from featcache.backbones.compute import Compute


class ClipTextSettings(ClipModelSettings):
    output: Literal["pooled", "tokens"] = "pooled"
    context_length: int | None = Field(None, ge=3)  # with the start and end marks
    padded: bool = False

    @model_validator(mode="after")
    def _check_padded(self) -> Self:
        if self.padded and (self.output != "tokens" or self.context_length is None):
            raise ValueError("padded goes with output=tokens and a context_length")
        return self


class ClipText(ClipTeacher[ClipTextSettings]):
    settings_type = ClipTextSettings
    shares_model_with = "clip"
    tower = "text_cfg"
    for_plain_models = ("block", "output", "context_length")
    usual_tokens: ClassVar[int] = 12

    @property
    def reads(self) -> Reads:
        return Reads(captions=True)

    @property
    def kind(self) -> Kind:
        return "fixed" if self.settings.output == "pooled" or self.settings.padded else "ragged"

    def checkpoint(self, resolver: Resolver) -> Checkpoint:
        checkpoint, length = super().checkpoint(resolver), self.settings.context_length
        most = checkpoint.config["model_cfg"]["text_cfg"].get("context_length", 77)
        if length is not None and length > most:
            raise InputError(f"context_length is {length}, but {checkpoint.name} reads {most}.")
        return checkpoint

    def cost(self, checkpoint: Checkpoint, audio_seconds: float) -> Cost:
        chosen, (layers, width) = self.settings, self.shape(checkpoint)
        tokens = (
            chosen.context_length if chosen.padded and chosen.context_length else self.usual_tokens
        )
        rows = 1 if chosen.output == "pooled" else tokens
        numbers = rows * checkpoint.config["model_cfg"]["embed_dim"]
        numbers += (chosen.block is not None) * tokens * width
        return Cost(2 * numbers + 4 * tokens, transformer_flops(tokens, layers, width))

    def load(self, checkpoint: Checkpoint, compute: "Compute") -> Runner:
        return TextRunner(checkpoint, compute, self)


class TextRunner(Runner, Splitter):
    """A text longer than the context is cut there, as open_clip does."""

    def __init__(self, checkpoint: Checkpoint, compute: "Compute", teacher: ClipText) -> None:
        from featcache.backbones.clip import TextForm, load_text_tower

        self.tower, self.settings = load_text_tower(checkpoint, compute), teacher.settings
        self.form = TextForm(
            self.settings.output == "pooled",
            self.settings.context_length,
            self.settings.padded,
            teacher.block(checkpoint),
        )
        self.batch_size = 256 if compute.device.type == "cpu" else 2048

    def splitter(self) -> Splitter:
        return self

    def feed(self, piece: Given) -> Iterable[Unit]:
        return [Unit(piece.caption, len(piece.caption), 1)]

    def encode(self, batch: Sequence[str]) -> Sequence[Fields]:
        return self.tower.encode(batch, self.form)

    def combine(self, outputs: list[Fields], notes: list[int]) -> Fields | Outcome:
        """The notes weigh the passages of a text that came in several."""
        if len(outputs) == 1:
            return in_float16(outputs[0])
        fields = {name: np.concatenate([each[name] for each in outputs]) for name in outputs[0]}
        if self.form.pooled:
            mean = np.average([each["values"] for each in outputs], 0, notes)
            fields["values"] = mean.astype(np.float32)
        return in_float16(fields)

    def probe(self) -> Array:
        return np.atleast_2d(self.encode([PROBE_TEXT])[0]["values"])
