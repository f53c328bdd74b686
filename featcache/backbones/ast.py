"""The Audio Spectrogram Transformer."""

import torch
from torch import Tensor

from featcache.backbones.blocks import bert_style_block
from featcache.backbones.compute import Compute
from featcache.backbones.filterbanks import KaldiFilterbank
from featcache.backbones.integer_blocks import in_integers
from featcache.backbones.layers import Norm, Patches, constant
from featcache.backbones.samples import sample_sound
from featcache.backbones.weights import Weights
from featcache.features.spec import Checkpoint


class SpectrogramTransformer:
    def __init__(self, checkpoint: Checkpoint, compute: Compute, mel: KaldiFilterbank) -> None:
        weights, config = Weights.of(checkpoint), checkpoint.config
        if weights.get("embeddings.cls_token") is None:  # saved with its classifier
            weights = weights.under("audio_spectrogram_transformer")
        embeddings, eps = weights.under("embeddings"), config["layer_norm_eps"]
        strides = config["frequency_stride"], config["time_stride"]
        self._patches = Patches(embeddings.under("patch_embeddings.projection"), strides, compute)
        special = torch.cat([embeddings["cls_token"], embeddings["distillation_token"]], 1)
        self._special = constant(special, compute)
        self._positions = constant(embeddings["position_embeddings"], compute)
        layers = config["num_hidden_layers"]
        self._blocks = [
            bert_style_block(
                weights.under(f"encoder.layer.{number}"),
                config["num_attention_heads"],
                compute,
                eps,
                attention="attention.attention",
                exact_scores=number < layers // 2,
            )
            for number in range(layers)
        ]
        if compute.integers:
            self._blocks = in_integers(self._blocks, self._tokens(mel([sample_sound()])), compute)
        self.last_norm = Norm(weights.under("layernorm"), compute, eps)

    def _tokens(self, mel: Tensor) -> Tensor:
        x = torch.cat([self._special.expand(len(mel), -1, -1), self._patches(mel)], 1)
        return x.add_(self._positions)

    def __call__(self, mel: Tensor, all_tokens: bool) -> Tensor:
        """(clips, bins, frames) to the states before the last norm: the two special tokens, and
        then, if asked for, the patches by frequency and then time."""
        x = self._tokens(mel)
        for block in self._blocks[:-1]:
            x = block(x)
        return self._blocks[-1](x, only=slice(None if all_tokens else 2))
