"""SmolVLM2's view of a video: each frame is a square picture through SigLIP's network."""

from collections.abc import Sequence
from datetime import timedelta

import numpy as np
import torch
from num2words import num2words
from PIL import Image
from torch import Tensor

from featcache.backbones.compute import Compute
from featcache.backbones.layers import Linear, Norm, constant
from featcache.backbones.qwen_files import Config
from featcache.backbones.qwen_vision import EPS, PATCH, Sight, VisionBlock, merge
from featcache.backbones.weights import Weights
from featcache.features.values import Array

_EDGE = "<fake_token_around_image>"


class SmolSight(Sight):
    placeholder, after_video = "<image>", "\n\n"

    def __init__(self, weights: Weights, config: Config, compute: Compute) -> None:
        super().__init__(compute)
        tower, vision = weights.under("model.vision_model"), config["vision"]
        self._side, self._merged = vision["image_size"], vision["scale_factor"]
        patches = tower.under("embeddings.patch_embedding")
        kernel = patches["weight"].permute(0, 2, 3, 1).flatten(1)
        self._embed = Linear(kernel, patches["bias"], compute.in_float32)
        self._places = constant(tower["embeddings.position_embedding.weight"], compute)
        self._blocks = [
            _block(tower.under(f"encoder.layers.{n}"), vision["num_attention_heads"], compute)
            for n in range(vision["num_hidden_layers"])
        ]
        self._norm = Norm(tower.under("post_layernorm"), compute, EPS)
        projection = weights["model.connector.modality_projection.proj.weight"]
        self._project = Linear(projection, None, compute)

    def size(self, height: int, width: int, frames: int, max_pixels: int) -> tuple[int, int]:
        return self._side, self._side

    def resize(self, pixels: Array, size: tuple[int, int]) -> Tensor:
        """As its processor does: the longer side first, keeping the shape, and then the other."""
        longer = max(pixels.shape[:2])
        height, width = (max(1, self._side * side // longer) for side in pixels.shape[:2])
        picture = Image.fromarray(pixels)
        for step in ((width + width % 2, height + height % 2), size):
            picture = picture.resize(step, Image.Resampling.LANCZOS)
        return torch.from_numpy(np.array(picture))

    def layout(self, video: Tensor, times_seconds: Sequence[float]) -> str:
        """The model was trained on these very words."""
        picture = self.placeholder * (self._side // PATCH // self._merged) ** 2
        seconds = [int(time) for time in times_seconds]
        return (
            f"You are provided the following series of {num2words(len(video))} frames from a "
            f"{timedelta(seconds=seconds[-1])} [H:MM:SS] video.\n"
        ) + "".join(
            f"\nFrame from {time // 60:02d}:{time % 60:02d}:{_EDGE}<global-img>{picture}{_EDGE}"
            for time in seconds
        )

    def encode(self, video: Tensor) -> list[Tensor]:
        rows, outputs = self._side // PATCH, []
        frames = video.view(-1, rows, PATCH, rows, PATCH, 3).transpose(2, 3)
        for patches in self._groups(frames.flatten(3).flatten(1, 2), rows**2):
            x = self._embed(patches).add_(self._places)
            for block in self._blocks:
                block(x)
            outputs.append(self._project(merge(self._norm(x), rows, self._merged)))
        return [torch.cat(outputs).float()]


def _block(layer: Weights, heads: int, compute: Compute) -> VisionBlock:
    parts = [layer.under(f"self_attn.{name}_proj") for name in "qkv"]
    weight, bias = (torch.cat([part[name] for part in parts]) for name in ("weight", "bias"))
    others = ("self_attn.out_proj", "mlp.fc1", "mlp.fc2")
    return VisionBlock(
        heads,
        [Norm(layer.under(name), compute, EPS) for name in ("layer_norm1", "layer_norm2")],
        [Linear(weight, bias, compute), *(Linear.of(layer.under(n), compute) for n in others)],
    )
