"""`ast`: the Audio Spectrogram Transformer's embedding or tokens. float16, not normalised."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np
from pydantic import model_validator

from featcache.backbones.audio_files import locate_ast
from featcache.backbones.checkpoints import Resolver
from featcache.errors import InputError
from featcache.features.outcomes import Outcome
from featcache.features.spec import Checkpoint, Kind
from featcache.features.values import Array, Fields, in_float16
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
    transformer_flops,
)
from featcache.teachers.probes import probe_sound

if TYPE_CHECKING:
    from torch import Tensor

    from featcache.backbones.compute import Compute

_SAMPLE_RATE, _FRAMES = 16000, 1024
_SAVE_MEAN, _SAVE_STD = -5.118, 3.2527153


class AstSettings(TeacherSettings):
    model: Location = "MIT/ast-finetuned-audioset-10-10-0.4593"
    output: sound.Output = "pooled"
    filterbank: Literal["stock", "whole_track"] = "stock"

    @model_validator(mode="after")
    def _check_windows(self) -> Self:
        if self.filterbank == "whole_track" and self.output == "windows":
            raise ValueError(
                "filterbank=whole_track has no windows; its output is pooled or tokens"
            )
        return self


class Ast(Teacher[AstSettings]):
    settings_type = AstSettings

    @property
    def reads(self) -> Reads:
        return Reads(sample_rate=_SAMPLE_RATE)

    @property
    def kind(self) -> Kind:
        one = self.settings.output == "pooled" or self.settings.filterbank == "whole_track"
        return "fixed" if one else "ragged"

    def checkpoint(self, resolver: Resolver) -> Checkpoint:
        checkpoint = resolver.resolve("ast", self.settings.model, locate_ast)
        if (frames := checkpoint.config["max_length"]) != _FRAMES:
            raise InputError(
                f"{checkpoint.name} reads {frames} frames. Only AST models of 10 s "
                f"({_FRAMES} frames) are supported."
            )
        return checkpoint

    def cost(self, checkpoint: Checkpoint, audio_seconds: float) -> Cost:
        config, width = checkpoint.config, checkpoint.config["hidden_size"]
        rows = (config["num_mel_bins"] - config["patch_size"]) // config["frequency_stride"] + 1
        tokens = 2 + rows * ((_FRAMES - config["patch_size"]) // config["time_stride"] + 1)
        stock = self.settings.filterbank == "stock"
        windows = sound.count_windows(audio_seconds) if stock else bool(audio_seconds)
        vectors = {"pooled": bool(windows), "windows": windows, "tokens": windows * tokens}
        flops = transformer_flops(tokens, config["num_hidden_layers"], width)
        return Cost(2 * width * vectors[self.settings.output], windows * flops)

    def takes_integers(self, checkpoint: Checkpoint) -> bool:
        return True

    def load(self, checkpoint: Checkpoint, compute: "Compute") -> Runner:
        return _AstRunner(checkpoint, compute, self.settings)


def _spread_frames(track: sound.Track) -> Iterator[Unit]:
    """SAVE's rule: the hop is a 1,024th of the track, which is read as 16-bit sound."""
    if hop := track.length // _FRAMES:
        starts = range(0, track.length - sound.FRAME_SAMPLES + 1, hop)[:_FRAMES]
        frames = np.stack([track.read(start, sound.FRAME_SAMPLES) for start in starts])
        yield Unit(np.clip(np.rint(frames * 2**15), -(2**15), 2**15 - 1) / 2**15, frames.nbytes)


class _AstRunner(Runner):
    def __init__(self, checkpoint: Checkpoint, compute: "Compute", settings: AstSettings) -> None:
        from featcache.backbones.ast import SpectrogramTransformer
        from featcache.backbones.filterbanks import KaldiFilterbank

        config, self._output = checkpoint.config, settings.output
        self._whole = settings.filterbank == "whole_track"
        mean, std = (config["mean"], config["std"]) if config["do_normalize"] else (0, 0.5)
        if self._whole:
            mean, std = _SAVE_MEAN, _SAVE_STD
        self._mel = KaldiFilterbank(config["num_mel_bins"], _FRAMES, mean, 2 * std, compute)
        self._model = SpectrogramTransformer(checkpoint, compute, self._mel)
        self.batch_size = 1 if compute.device.type == "cpu" else 32

    def splitter(self) -> Splitter:
        if self._whole:
            return sound.WholeTrack(_spread_frames)
        return sound.Windows(sound.framed, sound.FRAME_SAMPLES)

    def encode(self, batch: Sequence[Array]) -> Sequence[Array]:
        return list(self._run(self._mel(batch)))

    def _run(self, mel: "Tensor") -> Array:
        states = self._model(mel, self._output == "tokens")
        if self._whole and self._output == "tokens":  # SAVE joins the two before the norm
            states[:, 1] = states[:, :2].mean(1)
            states = states[:, 1:]
        states = self._model.last_norm(states)
        return (states if self._output == "tokens" else states.mean(1)).cpu().numpy()

    def combine(self, outputs: list[Array], notes: list[Any]) -> Fields | Outcome:
        if not outputs:
            return sound.TOO_SHORT
        if self._whole:
            return in_float16({"values": outputs[0]})
        return in_float16(sound.combine_windows(outputs, notes, self._output))

    def probe(self) -> Array:
        return np.atleast_2d(self.encode([sound.framed(probe_sound(_SAMPLE_RATE))])[0])[::64]

    def constants(self) -> Fields:
        """SAVE reads no sound as a filterbank that is zero after normalisation."""
        if not self._whole:
            return {}
        silence = self._mel([sound.framed(np.zeros(sound.FRAME_SAMPLES, np.float32))])
        return {"absent_values": self._run(silence.zero_())[0]}
