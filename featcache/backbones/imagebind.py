"""ImageBind's vision and audio towers, read strictly from its checkpoint."""

import math
from collections.abc import Callable

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from featcache.backbones.blocks import Block
from featcache.backbones.compute import Compute
from featcache.backbones.filterbanks import KaldiFilterbank
from featcache.backbones.integer_blocks import in_integers
from featcache.backbones.layers import Linear, Mlp, Norm, Patches, constant
from featcache.backbones.resize import Resize
from featcache.backbones.samples import sample_pictures, sample_sound
from featcache.backbones.weights import Weights
from featcache.errors import InputError
from featcache.features.spec import Checkpoint
from featcache.features.values import Array

SIDE = 224
_EPS, _PATCH, _MAX_SCALE = 1e-6, 14, 100
_MEAN, _STD = (0.48145466, 0.4578275, 0.40821073), (0.26862954, 0.26130258, 0.27577711)


class _Tower:
    """Only its own tensors are ever read from the file."""

    _length = 1.0  # of its vectors

    def __init__(self, checkpoint: Checkpoint, name: str, compute: Compute) -> None:
        weights, config = Weights.of(checkpoint), checkpoint.config[name]
        stem, trunk, head = (
            weights.under(f"modality_{part}.{name}")
            for part in ("preprocessors", "trunks", "heads")
        )
        self._class_token = constant(stem["cls_token"], compute)
        if (width := self._class_token.shape[-1]) != config["width"]:
            raise InputError(
                f"The {name} tower of {checkpoint.name} is {width} wide, and ImageBind's is "
                f"{config['width']}. Save it as safetensors with {name}_heads in the metadata."
            )
        self._positions = constant(stem["pos_embedding_helper.pos_embed"], compute)
        self._first_norm: Callable[[Tensor], Tensor] = lambda x: x
        self._blocks = [
            Block(
                config["heads"],
                Norm(block.under("norm_1"), compute, _EPS),
                Linear(block["attn.in_proj_weight"], block["attn.in_proj_bias"], compute),
                Linear.of(block.under("attn.out_proj"), compute),
                Norm(block.under("norm_2"), compute, _EPS),
                Mlp(block.under("mlp.fc1"), block.under("mlp.fc2"), compute),
                exact_scores=number < config["layers"] // 2,
                extra=constant(torch.cat([block["attn.bias_k"], block["attn.bias_v"]]), compute)
                if name == "audio"
                else None,
            )
            for number in range(config["layers"])
            for block in [trunk.under(f"blocks.{number}")]
        ]
        self._last_norm = Norm(head.under("0"), compute, _EPS)
        self._project = Linear(head["2.weight"], None, compute.in_float32)
        self._read_own(weights, compute)
        for key in sorted(weights.tensors.keys() - weights.read):
            if key.startswith("modality_") and key.split(".")[1] == name:
                raise InputError(f"{checkpoint.name} has {key}, which ImageBind does not.")
        if compute.integers:
            self._blocks = in_integers(self._blocks, self._tokens(self._sample(compute)), compute)

    def _read_own(self, weights: Weights, compute: Compute) -> None:
        raise NotImplementedError

    def _sample(self, compute: Compute) -> Tensor:
        raise NotImplementedError

    def _embed(self, inputs: Tensor) -> Tensor:
        raise NotImplementedError

    def _tokens(self, inputs: Tensor) -> Tensor:
        x = torch.cat([self._class_token.expand(len(inputs), -1, -1), self._embed(inputs)], 1)
        return self._first_norm(x.add_(self._positions))

    def __call__(self, inputs: Tensor) -> Tensor:
        x = self._tokens(inputs)
        for block in self._blocks:
            x = block(x, only=slice(1 if block is self._blocks[-1] else None))
        return F.normalize(self._project(self._last_norm(x[:, 0])), dim=-1) * self._length


class VisionTower(_Tower):
    """(views, frames, 224, 224, 3) from 0 to 255, to unit vectors. A still has one frame."""

    def __init__(self, checkpoint: Checkpoint, compute: Compute) -> None:
        super().__init__(checkpoint, "vision", compute)

    def _read_own(self, weights: Weights, compute: Compute) -> None:
        kernel = weights["modality_preprocessors.vision.rgbt_stem.proj.1.weight"]
        self._patches = Linear(kernel.permute(0, 2, 3, 4, 1).flatten(1), None, compute.in_float32)
        norm = weights.under("modality_trunks.vision.pre_transformer_layer.0")
        self._first_norm = Norm(norm, compute, _EPS)
        self._mean, self._std = (
            torch.tensor(each, device=compute.device) for each in (_MEAN, _STD)
        )

    def _sample(self, compute: Compute) -> Tensor:
        return sample_pictures(Resize(SIDE, SIDE), self._positions.shape[1])[:, None]

    def _embed(self, inputs: Tensor) -> Tensor:
        x = ((inputs / 255 - self._mean) / self._std).expand(-1, 2, -1, -1, -1)
        grid = x.reshape(len(x), 2, SIDE // _PATCH, _PATCH, SIDE // _PATCH, 3 * _PATCH)
        patches = grid.permute(0, 2, 4, 1, 3, 5).flatten(3).flatten(1, 2)
        return self._patches(patches)


def three_crops(pixels: Array) -> Tensor:
    """One uint8 frame to float32 (3, 224, 224, 3): the start, middle and end of its long side."""
    height, width, _ = pixels.shape
    size = [SIDE * side // min(height, width) for side in (height, width)]
    frame = torch.from_numpy(pixels).permute(2, 0, 1)[None].float()
    scaled = F.interpolate(frame, size, mode="bilinear")[0].permute(1, 2, 0)
    axis, spare = int(width >= height), max(size) - SIDE
    return torch.stack([scaled.narrow(axis, at, SIDE) for at in (0, math.ceil(spare / 2), spare)])


class AudioTower(_Tower):
    """What `mel` gives, (clips, 128, 204), to vectors of length 20."""

    def __init__(self, checkpoint: Checkpoint, compute: Compute) -> None:
        super().__init__(checkpoint, "audio", compute)

    def _read_own(self, weights: Weights, compute: Compute) -> None:
        stem = weights.under("modality_preprocessors.audio.rgbt_stem")
        self._patches = Patches(stem.under("proj"), (10, 10), compute)
        self._patch_norm = Norm(stem.under("norm_layer"), compute)
        scale = weights["modality_postprocessors.audio.1.log_logit_scale"]
        self.mel = KaldiFilterbank(128, 204, -4.268, 9.138, compute)
        self._length = min(math.exp(scale.item()), _MAX_SCALE)

    def _sample(self, compute: Compute) -> Tensor:
        return self.mel(np.array_split(sample_sound(), 5))

    def _embed(self, inputs: Tensor) -> Tensor:
        return self._patch_norm(self._patches(inputs))
