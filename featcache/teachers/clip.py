"""`clip`: an embedding of each sampled frame. float16 (frames, dim), not normalised."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from pydantic import Field

from featcache.features.spec import Checkpoint, Kind
from featcache.features.values import Array, Fields
from featcache.media.requests import Frame, Sampling, SamplingRule, Slots
from featcache.teachers.base import Cost, Reads, Runner, Splitter, Unit, transformer_flops
from featcache.teachers.clip_base import ClipModelSettings, ClipTeacher

if TYPE_CHECKING:
    from featcache.backbones.compute import Compute


class ClipSettings(ClipModelSettings):
    num_frames: int = Field(12, ge=1, le=4096)
    sampling: SamplingRule = "uniform"
    square_pixels: bool = True


class Clip(ClipTeacher[ClipSettings]):
    settings_type = ClipSettings

    @property
    def reads(self) -> Reads:
        chosen = self.settings
        return Reads(frames=Sampling(chosen.num_frames, chosen.sampling, chosen.square_pixels))

    @property
    def kind(self) -> Kind:
        return "fixed" if self.settings.sampling == "uniform" else "ragged"

    def cost(self, checkpoint: Checkpoint, audio_seconds: float) -> Cost:
        model, frames = checkpoint.config["model_cfg"], self.settings.num_frames
        return Cost(frames * (2 * model["embed_dim"] + 8), frames * _frame_flops(checkpoint))

    def load(self, checkpoint: Checkpoint, compute: "Compute") -> Runner:
        return _ClipRunner(checkpoint, compute)


def _frame_flops(checkpoint: Checkpoint) -> float:
    """For a tower that is not a ViT, those of ViT-B/16."""
    vision = checkpoint.config["model_cfg"]["vision_cfg"]
    shape = [vision.get(name) for name in ("image_size", "patch_size", "layers", "width")]
    size, patch, layers, width = shape if all(type(n) is int for n in shape) else (224, 16, 12, 768)
    return transformer_flops((size // patch) ** 2 + 1, layers, width)


class _ClipRunner(Runner, Splitter):
    def __init__(self, checkpoint: Checkpoint, compute: "Compute") -> None:
        from featcache.backbones.clip import load_image_tower

        self._tower, self._device = load_image_tower(checkpoint, compute), compute.device
        # A core gains nothing beyond about 1,200 tokens at once.
        on_cpu = int(np.clip(220e9 // _frame_flops(checkpoint), 2, 24))
        self.batch_size = on_cpu if compute.device.type == "cpu" else 16 * on_cpu

    def splitter(self) -> Splitter:
        return self

    def feed(self, piece: Frame) -> Iterable[Unit]:
        staged = self._tower.resize.stage(piece.pixels, self._device)
        return [Unit(staged, staged.nbytes, (piece.time_seconds, len(piece.place.indices)))]

    def encode(self, batch: Sequence[Any]) -> Sequence[Array]:
        return list(self._tower(self._tower.resize.batch(batch, self._device)).cpu().numpy())

    def combine(self, outputs: list[Array], notes: list[tuple[float, int]]) -> Fields:
        times, repeats = zip(*notes, strict=True)
        values = np.repeat(np.stack(outputs), repeats, axis=0).astype(np.float16)
        return {"values": values, "times_seconds": np.repeat(times, repeats)}

    def probe(self) -> Array:
        y, x = np.mgrid[:240, :320]
        rings = (x - 120) ** 2 + (y - 100) ** 2
        picture = np.stack([rings // 90 % 256, (x // 40 + y // 30) % 2 * 200, (x + 2 * y) // 4], -1)
        (unit,) = self.feed(Frame(picture.astype(np.uint8), 0.0, {Sampling(1): Slots((0,), 1)}))
        return np.stack(self.encode([unit.data]))
