"""`imagebind_video` and `imagebind_audio`: float16 (1024,), the mean of an item's views.

As in ImageBind, the mean is not normalised again: video has length up to 1, and sound up to 20.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self, TypeVar

import numpy as np
from pydantic import Field, model_validator

from featcache.backbones.checkpoints import Resolver
from featcache.backbones.imagebind_files import OFFICIAL, locate_imagebind
from featcache.features.outcomes import Outcome
from featcache.features.spec import Checkpoint, Kind
from featcache.features.values import Array, Fields
from featcache.media.requests import Frame, Sampling
from featcache.teachers import sound
from featcache.teachers.base import (
    Cost,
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
from featcache.teachers.probes import probe_picture, probe_sound

if TYPE_CHECKING:
    from torch import Tensor

    from featcache.backbones.compute import Compute

_VIDEO_CLIPS, _AUDIO_CLIPS, _STILLS = 5, 3, 32
_SAMPLE_RATE, _CLIP_SAMPLES = 16000, 32000


class ImageBindSettings(TeacherSettings):
    model: Location = OFFICIAL


class ImageBindVideoSettings(ImageBindSettings):
    sampling: Literal["clips", "stills"] = "clips"  # ImageBind's own, or SAVE's
    num_frames: int = Field(_STILLS, ge=1, le=4096)

    @model_validator(mode="after")
    def _check_stills(self) -> Self:
        if self.sampling == "clips" and self.num_frames != _STILLS:
            raise ValueError("num_frames goes with sampling=stills")
        return self


S = TypeVar("S", bound=ImageBindSettings)


class _ImageBind(Teacher[S]):
    notice = "ImageBind's weights are for non-commercial use only (CC BY-NC-SA 4.0)."
    tower: ClassVar[str]

    @property
    def kind(self) -> Kind:
        return "fixed"

    def checkpoint(self, resolver: Resolver) -> Checkpoint:
        return resolver.resolve("imagebind", self.settings.model, locate_imagebind)

    def takes_integers(self, checkpoint: Checkpoint) -> bool:
        return True

    def _shape(self, checkpoint: Checkpoint) -> tuple[int, int]:
        return checkpoint.config[self.tower]["layers"], checkpoint.config[self.tower]["width"]

    def memory_bytes(self, checkpoint: Checkpoint) -> float:
        return transformer_bytes(*self._shape(checkpoint))


class ImageBindVideo(_ImageBind[ImageBindVideoSettings]):
    settings_type = ImageBindVideoSettings
    shares_model_with = "imagebind_audio"
    tower = "vision"

    @property
    def reads(self) -> Reads:
        if self.settings.sampling == "stills":
            return Reads(frames=Sampling(self.settings.num_frames, "linspace"))
        return Reads(frames=Sampling(2 * _VIDEO_CLIPS, "clip_ends"))

    def cost(self, checkpoint: Checkpoint, audio_seconds: float) -> Cost:
        views = self.settings.num_frames if self.settings.sampling == "stills" else 3 * _VIDEO_CLIPS
        return Cost(2048, views * transformer_flops(257, *self._shape(checkpoint)))

    def load(self, checkpoint: Checkpoint, compute: "Compute") -> Runner:
        return _VideoRunner(checkpoint, compute, self.settings.sampling == "stills")


class ImageBindAudio(_ImageBind[ImageBindSettings]):
    settings_type = ImageBindSettings
    shares_model_with = "imagebind_video"
    tower = "audio"

    @property
    def reads(self) -> Reads:
        return Reads(sample_rate=_SAMPLE_RATE)

    def cost(self, checkpoint: Checkpoint, audio_seconds: float) -> Cost:
        flops = _AUDIO_CLIPS * transformer_flops(229, *self._shape(checkpoint))
        return Cost(2048, flops) if audio_seconds else Cost(0, 0)

    def load(self, checkpoint: Checkpoint, compute: "Compute") -> Runner:
        return _AudioRunner(checkpoint, compute)


class _Averaging(Runner):
    """A view that occurs several times is computed once; its note is that number."""

    def combine(self, outputs: list[Array], notes: list[int]) -> Fields | Outcome:
        if not outputs:
            return sound.TOO_SHORT
        return {"values": np.average(outputs, 0, notes).astype(np.float16)}


class _Clips(Splitter):
    """Three crops of the first and last frame of each clip."""

    def __init__(self) -> None:
        self._crops: dict[float, Tensor] = {}
        self._times: dict[int, float] = {}
        self._square = False

    def feed(self, piece: Frame) -> Iterable[Unit]:
        from featcache.backbones.imagebind import three_crops

        self._crops[piece.time_seconds] = three_crops(piece.pixels)
        self._times |= dict.fromkeys(piece.place.indices, piece.time_seconds)
        self._square = piece.pixels.shape[0] == piece.pixels.shape[1]
        return ()

    def finish(self) -> Iterator[Unit]:
        import torch

        clips = Counter(
            (self._times[at], self._times[at + 1]) for at in range(0, len(self._times), 2)
        )
        for times, count in clips.items():
            views = torch.stack([self._crops[time] for time in times], 1)
            yield from (
                Unit(view, view.nbytes, count) for view in views[: 1 if self._square else 3]
            )


class _VideoRunner(_Averaging, Splitter):
    def __init__(self, checkpoint: Checkpoint, compute: "Compute", stills: bool) -> None:
        from featcache.backbones.imagebind import SIDE, VisionTower
        from featcache.backbones.resize import Resize

        self._tower, self._device = VisionTower(checkpoint, compute), compute.device
        self._resize, self._stills = Resize(SIDE, SIDE), stills
        self.batch_size = 3 if compute.device.type == "cpu" else 64

    def splitter(self) -> Splitter:
        return self if self._stills else _Clips()

    def feed(self, piece: Frame) -> Iterable[Unit]:
        staged = self._resize.stage(piece.pixels, self._device)
        return [Unit(staged, staged.nbytes, len(piece.place.indices))]

    def encode(self, batch: Sequence[Any]) -> Sequence[Array]:
        import torch

        if self._stills:
            views = self._resize.batch(batch, self._device)[:, None]
        else:
            views = torch.stack(list(batch)).to(self._device)
        return list(self._tower(views).cpu().numpy())

    def probe(self) -> Array:
        picture = self._resize.batch(
            [self._resize.stage(probe_picture(), self._device)], self._device
        )
        return self._tower(picture[:, None]).cpu().numpy()


def _spaced_clips(track: sound.Track) -> Iterator[Unit]:
    starts = np.linspace(0, max(track.length - _CLIP_SAMPLES, 0), _AUDIO_CLIPS).astype(int)
    for start, count in Counter(starts.tolist()).items():
        if len(samples := track.read(start, _CLIP_SAMPLES)) >= sound.FRAME_SAMPLES:
            yield Unit(sound.framed(samples), samples.nbytes, count)


class _AudioRunner(_Averaging):
    def __init__(self, checkpoint: Checkpoint, compute: "Compute") -> None:
        from featcache.backbones.imagebind import AudioTower

        self._tower = AudioTower(checkpoint, compute)
        self.batch_size = 6 if compute.device.type == "cpu" else 192

    def splitter(self) -> Splitter:
        return sound.WholeTrack(_spaced_clips)

    def encode(self, batch: Sequence[Array]) -> Sequence[Array]:
        return list(self._tower(self._tower.mel(batch)).cpu().numpy())

    def probe(self) -> Array:
        return np.stack(self.encode([sound.framed(probe_sound(_SAMPLE_RATE))]))
