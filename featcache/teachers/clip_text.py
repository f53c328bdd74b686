"""`clip_text`: CLIP's embedding of each caption. float16 (dim,), not normalised."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Literal

import numpy as np

from featcache.backbones.checkpoints import Resolver
from featcache.backbones.clip_files import is_plain
from featcache.errors import InputError
from featcache.features.spec import Checkpoint, Kind
from featcache.features.values import Array, Fields
from featcache.teachers.base import Cost, Reads, Runner, Splitter, Unit, transformer_flops
from featcache.teachers.clip_base import ClipModelSettings, ClipTeacher

if TYPE_CHECKING:
    from featcache.backbones.compute import Compute


class ClipTextSettings(ClipModelSettings):
    output: Literal["pooled", "tokens"] = "pooled"


class ClipText(ClipTeacher[ClipTextSettings]):
    settings_type = ClipTextSettings
    shares_model_with = "clip"
    usual_tokens: ClassVar[int] = 12

    @property
    def reads(self) -> Reads:
        return Reads(captions=True)

    @property
    def kind(self) -> Kind:
        return "fixed" if self.settings.output == "pooled" else "ragged"

    def checkpoint(self, resolver: Resolver) -> Checkpoint:
        checkpoint = super().checkpoint(resolver)
        if self.settings.output == "tokens" and not is_plain(checkpoint.config):
            raise InputError(
                f"output=tokens needs a plain ViT CLIP, which {checkpoint.name} is not."
            )
        return checkpoint

    def cost(self, checkpoint: Checkpoint, audio_seconds: float) -> Cost:
        model = checkpoint.config["model_cfg"]
        layers, width = model["text_cfg"].get("layers", 12), model["text_cfg"].get("width", 512)
        rows = 1 if self.kind == "fixed" else self.usual_tokens
        return Cost(
            2 * rows * model["embed_dim"], transformer_flops(self.usual_tokens, layers, width)
        )

    def load(self, checkpoint: Checkpoint, compute: "Compute") -> Runner:
        return TextRunner(checkpoint, compute, self.settings)


class TextRunner(Runner, Splitter):
    """A text longer than the model's context is cut there, as open_clip does."""

    def __init__(
        self, checkpoint: Checkpoint, compute: "Compute", settings: ClipTextSettings
    ) -> None:
        from featcache.backbones.clip import load_text_tower

        self.tower, self._pooled = load_text_tower(checkpoint, compute), settings.output == "pooled"
        self.batch_size = 256 if compute.device.type == "cpu" else 2048

    def splitter(self) -> Splitter:
        return self

    def feed(self, piece: Any) -> Iterable[Unit]:
        return [Unit(piece.caption, len(piece.caption), 1)]

    def encode(self, batch: Sequence[str]) -> Sequence[Array]:
        return list(self.tower.pooled(batch)) if self._pooled else self.tower.tokens(batch)

    def combine(self, outputs: list[Array], notes: list[int]) -> Fields:
        """The notes weigh the passages of a text that came in several."""
        values = np.average(outputs, 0, notes) if self._pooled else np.concatenate(outputs)
        return {"values": values.astype(np.float16)}

    def probe(self) -> Array:
        return np.vstack(self.encode(["Two cooks argue over a pan of onions, 3 m from the café."]))
