"""`clip`: an embedding of each sampled frame. float16 (frames, dim), not normalised."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from pydantic import Field

from featcache.backbones.clip_files import is_plain
from featcache.features.pooling import POOLED, pooled_field
from featcache.features.spec import Checkpoint, Kind
from featcache.features.values import Array, Fields, in_float16
from featcache.media.requests import Frame, Sampling, SamplingRule
from featcache.teachers.base import Cost, Reads, Runner, Splitter, Unit, transformer_flops
from featcache.teachers.clip_base import ClipModelSettings, ClipTeacher
from featcache.teachers.probes import probe_picture

if TYPE_CHECKING:
    from featcache.backbones.compute import Compute


class ClipSettings(ClipModelSettings):
    num_frames: int = Field(12, ge=1, le=4096)
    sampling: SamplingRule = "uniform"
    square_pixels: bool = True


class Clip(ClipTeacher[ClipSettings]):
    settings_type = ClipSettings
    tower = "vision_cfg"
    version = 2

    @property
    def reads(self) -> Reads:
        chosen = self.settings
        return Reads(frames=Sampling(chosen.num_frames, chosen.sampling, chosen.square_pixels))

    @property
    def kind(self) -> Kind:
        return "ragged" if self.settings.sampling == "per_second" else "fixed"

    def cost(self, checkpoint: Checkpoint, audio_seconds: float) -> Cost:
        model, frames = checkpoint.config["model_cfg"], self.settings.num_frames
        size, patch = (model["vision_cfg"].get(name) for name in ("image_size", "patch_size"))
        tokens = (size // patch) ** 2 + 1 if type(size) is type(patch) is int else 197
        layers, width = self.shape(checkpoint)
        numbers = model["embed_dim"] + (self.settings.block is not None) * tokens * width
        stored = frames * (2 * numbers + 8) + 4 * model["embed_dim"]
        return Cost(stored, frames * transformer_flops(tokens, layers, width))

    def takes_integers(self, checkpoint: Checkpoint) -> bool:
        return is_plain(checkpoint.config)

    def load(self, checkpoint: Checkpoint, compute: "Compute") -> Runner:
        frame_flops = self.cost(checkpoint, 0).flops / self.settings.num_frames
        return _ClipRunner(checkpoint, compute, self.block(checkpoint), frame_flops)


class _ClipRunner(Runner, Splitter):
    def __init__(
        self, checkpoint: Checkpoint, compute: "Compute", block: int | None, frame_flops: float
    ) -> None:
        from featcache.backbones.clip import load_image_tower

        self._tower, self._device = load_image_tower(checkpoint, compute), compute.device
        self._block = block
        # A core gains nothing beyond about 1,200 tokens at once.
        on_cpu = int(np.clip(220e9 // frame_flops, 2, 24))
        self.batch_size = on_cpu if compute.device.type == "cpu" else 16 * on_cpu

    def splitter(self) -> Splitter:
        return self

    def feed(self, piece: Frame) -> Iterable[Unit]:
        staged = self._tower.resize.stage(piece.pixels, self._device)
        return [Unit(staged, staged.nbytes, (piece.time_seconds, len(piece.place.indices)))]

    def encode(self, batch: Sequence[Any]) -> Sequence[Fields]:
        pixels = self._tower.resize.batch(batch, self._device)
        return self._tower.run(self._tower.embed(pixels), self._block)

    def combine(self, outputs: list[Fields], notes: list[tuple[float, int]]) -> Fields:
        times, repeats = zip(*notes, strict=True)
        frames = {
            name: np.repeat([each[name] for each in outputs], repeats, 0) for name in outputs[0]
        }
        fields = in_float16(frames) | {"times_seconds": np.repeat(times, repeats)}
        return fields | {POOLED: pooled_field(fields["values"])}

    def probe(self) -> Array:
        staged = self._tower.resize.stage(probe_picture(), self._device)
        return self.encode([staged])[0]["values"][None]

    def constants(self) -> Fields:
        (padding,) = self._tower.run(self._tower.blank(), self._block)
        return {f"padding_{name}": array for name, array in padding.items()}
