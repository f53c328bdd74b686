"""CLAP's two towers: HTSAT, a Swin transformer over a folded spectrogram, and RoBERTa."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from tokenizers import ByteLevelBPETokenizer, Tokenizer
from torch import Tensor

from featcache.backbones.blocks import bert_style_block, by_length
from featcache.backbones.checkpoints import fetch
from featcache.backbones.compute import Compute
from featcache.backbones.filterbanks import MelPower
from featcache.backbones.layers import Linear, Norm, Patches, constant
from featcache.backbones.swin import Swin
from featcache.backbones.weights import Weights
from featcache.features.spec import Checkpoint
from featcache.features.values import Array

_SAMPLE_RATE, _PATCH = 48000, 4
_WINDOW_SAMPLES = 10 * _SAMPLE_RATE


class _Projection:
    """Into the shared space, at unit length."""

    def __init__(self, weights: Weights, compute: Compute) -> None:
        self._first, self._second = (
            Linear.of(weights.under(name), compute.in_float32) for name in ("linear1", "linear2")
        )

    def __call__(self, x: Tensor) -> Tensor:
        return F.normalize(self._second(self._first(x).relu_()), dim=-1)


class AudioTower:
    """A fused model runs as for clips of up to 10 s, for which its fusion does nothing."""

    def __init__(self, checkpoint: Checkpoint, compute: Compute) -> None:
        weights, config = Weights.of(checkpoint), checkpoint.config["audio"]
        encoder, mel = weights.under("audio_model.audio_encoder"), checkpoint.config["mel"]
        self._device, self._side, self._padding = (
            compute.device,
            config["spec_size"],
            mel["padding"],
        )
        self._mel = MelPower(
            _SAMPLE_RATE,
            mel["fft_window_size"],
            mel["hop_length"],
            config["num_mel_bins"],
            (mel["frequency_min"], mel["frequency_max"]),
            compute,
            htk=mel["truncation"] == "fusion",
        )
        mean, variance, gain, bias = (
            constant(encoder[f"batch_norm.{name}"], compute)
            for name in ("running_mean", "running_var", "weight", "bias")
        )
        self._gain = gain * (variance + 1e-5).rsqrt()
        self._bias = bias - mean * self._gain
        self._patches = Patches(encoder.under("patch_embed.proj"), (_PATCH, _PATCH), compute)
        self._first_norm = Norm(encoder.under("patch_embed.norm"), compute)
        self._swin = Swin(encoder, config, self._side // _PATCH, compute)
        self._project = _Projection(weights.under("audio_projection"), compute)

    def __call__(self, clips: Sequence[Array]) -> tuple[Tensor, Tensor]:
        """Unit vectors (clips, dim), and the last states by frequency and then time."""
        samples = torch.from_numpy(np.stack([self._filled(clip) for clip in clips]))
        decibels = self._mel(samples.to(self._device)).mul_(10)
        count, frames, bins = decibels.shape
        x = decibels.mul_(self._gain).add_(self._bias)
        folds = self._side // bins  # time is stretched, and folded into a square picture
        x = _stretch(frames, folds * self._side, self._device) @ x
        picture = x.view(count, folds, self._side, bins).mT.reshape(count, self._side, self._side)
        grid = self._swin(self._first_norm(self._patches(picture)))
        states = grid.unflatten(1, (folds, -1)).transpose(1, 2).flatten(1, 3)
        return self._project(states.mean(1)), states

    def _filled(self, clip: Array) -> Array:
        repeats = {
            "repeatpad": _WINDOW_SAMPLES // len(clip),
            "repeat": -(-_WINDOW_SAMPLES // len(clip)),
        }
        clip = np.tile(clip, max(1, repeats.get(self._padding, 1)))[:_WINDOW_SAMPLES]
        return np.pad(clip, (0, _WINDOW_SAMPLES - len(clip)))


@cache
def _stretch(frames: int, to: int, device: torch.device) -> Tensor:
    """Bicubic interpolation along time as a matrix, which is faster than torch's kernel."""
    identity = torch.eye(frames)[None, None]
    return F.interpolate(identity, (to, frames), mode="bicubic", align_corners=True)[0, 0].to(
        device
    )


class TextTower:
    def __init__(self, checkpoint: Checkpoint, compute: Compute) -> None:
        weights, config, paths = (
            Weights.of(checkpoint),
            checkpoint.config["text"],
            fetch(checkpoint),
        )
        self._tokenizer: Any = (
            Tokenizer.from_file(str(paths["tokenizer.json"]))
            if "tokenizer.json" in paths
            else ByteLevelBPETokenizer(
                str(paths["vocab.json"]), str(paths["merges.txt"])
            )._tokenizer
        )
        self._tokenizer.no_padding()
        self._tokenizer.no_truncation()
        self._tokenizer.encode_special_tokens = True  # "<pad>" in a caption is text
        self._marks: list[Any] = [self._tokenizer.token_to_id(mark) for mark in ("<s>", "</s>")]
        model, eps = weights.under("text_model"), config["layer_norm_eps"]
        embeddings, self._device = model.under("embeddings"), compute.device
        self._vocabulary = constant(embeddings["word_embeddings.weight"], compute)
        positions = embeddings["position_embeddings.weight"][config["pad_token_id"] + 1 :].float()
        self._positions = constant(
            positions + embeddings["token_type_embeddings.weight"][0], compute
        )
        self._first_norm = Norm(embeddings.under("LayerNorm"), compute, eps)
        self._blocks = [
            bert_style_block(
                model.under(f"encoder.layer.{number}"),
                config["num_attention_heads"],
                compute,
                eps,
                norms=("attention.output.LayerNorm", "output.LayerNorm"),
                exact_scores=True,
            )
            for number in range(config["num_hidden_layers"])
        ]
        self._pooler = Linear.of(model.under("pooler.dense"), compute.in_float32)
        self._project = _Projection(weights.under("text_projection"), compute)

    def __call__(self, texts: Sequence[str], context_length: int) -> list[Array]:
        """Unit vectors. A text is cut at `context_length`, its start and end marks included."""
        start, end = self._marks
        ids = [[start, *self.pieces(text)[: context_length - 2], end] for text in texts]
        return by_length(ids, self._run, self._device)

    def pieces(self, text: str) -> list[int]:
        ids: list[int] = self._tokenizer.encode(text, add_special_tokens=False).ids
        return ids

    def _run(self, ids: Tensor) -> list[Array]:
        x = self._first_norm(self._vocabulary[ids].add_(self._positions[: ids.shape[1]]))
        for block in self._blocks:
            x = block.norm_after(x, slice(1 if block is self._blocks[-1] else None))
        return list(self._project(self._pooler(x[:, 0]).tanh_()).cpu().numpy())
