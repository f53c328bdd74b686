"""Qwen3-VL's view of a video: its size, its place in the prompt, and its tokens."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from featcache.backbones.blocks import attend
from featcache.backbones.compute import Compute
from featcache.backbones.layers import Linear, Mlp, Norm, constant
from featcache.backbones.qwen_files import Config
from featcache.backbones.qwen_text import Rotation, frequencies
from featcache.backbones.resize import Resize
from featcache.backbones.weights import Weights
from featcache.features.values import Array

PATCH, EPS = 16, 1e-6
_TOKEN = 2 * PATCH  # pixels along each side of one token
_CPU_PATCHES, _GPU_PATCHES = 2**10, 2**15  # at once


class Sight(ABC):
    """What differs between families of models. A video is uint8 (frames, height, width, 3)."""

    placeholder: str  # the token that stands for a part of a picture
    after_video = ""

    def __init__(self, compute: Compute) -> None:
        self._compute = compute

    @abstractmethod
    def size(self, height: int, width: int, frames: int, max_pixels: int) -> tuple[int, int]: ...

    @abstractmethod
    def resize(self, pixels: Array, size: tuple[int, int]) -> Tensor: ...

    @abstractmethod
    def layout(self, video: Tensor, times_seconds: Sequence[float]) -> str:
        """The video as the prompt spells it."""

    @abstractmethod
    def encode(self, video: Tensor) -> list[Tensor]:
        """(placeholders, width) each: the embeddings, then what is added after early layers."""

    def positions(self, video: Tensor, is_placeholder: Tensor) -> Tensor:
        return torch.arange(len(is_placeholder))

    def _groups(self, pictures: Tensor, patches: int) -> list[Tensor]:
        """A few at a time, on the device and scaled to [-1, 1]."""
        device = self._compute.device
        step = max(1, (_CPU_PATCHES if device.type == "cpu" else _GPU_PATCHES) // patches)
        return [part.to(device).float().div_(127.5).sub_(1) for part in pictures.split(step)]


class VisionBlock:
    def __init__(self, heads: int, norms: Sequence[Norm], products: Sequence[Linear]) -> None:
        self._heads, (self._attention_norm, self._mlp_norm) = heads, norms
        self._qkv, self._out, self._up, self._down = products

    def __call__(self, x: Tensor, rotate: Rotation | None = None) -> None:
        """Updates float32 (pictures, patches, width) in place."""
        qkv = self._qkv(self._attention_norm(x)).unflatten(-1, (3, self._heads, -1))
        query, key, value = qkv.unbind(2)
        if rotate is not None:
            query, key = rotate(query), rotate(key)
        query, key, value = (part.to(qkv.dtype).transpose(1, 2) for part in (query, key, value))
        if x.is_cpu:
            mixed = attend(query, key, value)
        else:
            mixed = F.scaled_dot_product_attention(query, key, value).transpose(1, 2).flatten(2)
        x += self._out(mixed)
        x += self._down(F.gelu(self._up(self._mlp_norm(x)), approximate="tanh"))


def merge(x: Tensor, rows: int, side: int) -> Tensor:
    """(pictures, patches, width) to one row for each square of `side` by `side` patches."""
    squares = x.reshape(len(x), rows // side, side, -1, side, x.shape[-1]).transpose(2, 3)
    return squares.flatten(3).flatten(0, 2)


class QwenSight(Sight):
    placeholder = "<|video_pad|>"

    def __init__(self, weights: Weights, config: Config, compute: Compute) -> None:
        super().__init__(compute)
        weights, vision = weights.under("model.visual"), config["vision"]
        self._min_pixels = config["min_pixels"]
        kernel = weights["patch_embed.proj.weight"].permute(0, 2, 3, 4, 1).flatten(1)
        self._embed = Linear(kernel, weights["patch_embed.proj.bias"], compute.in_float32)
        places = constant(weights["pos_embed.weight"], compute)
        self._places = places.T.unflatten(1, (math.isqrt(len(places)), -1))[None]
        head_width = vision["hidden_size"] // vision["num_heads"]
        self._frequencies = frequencies(10000.0, head_width // 4, compute.device)
        products = ("attn.qkv", "attn.proj", "mlp.linear_fc1", "mlp.linear_fc2")
        self._blocks = [
            VisionBlock(
                vision["num_heads"],
                [Norm(block.under(name), compute, EPS) for name in ("norm1", "norm2")],
                [Linear.of(block.under(name), compute) for name in products],
            )
            for block in (weights.under(f"blocks.{n}") for n in range(vision["depth"]))
        ]
        self._taps = vision["deepstack_visual_indexes"]
        names = ["merger", *(f"deepstack_merger_list.{n}" for n in range(len(self._taps)))]
        self._merger, *self._tap_mergers = (
            (
                Norm(part.under("norm"), compute, EPS),
                Mlp(part.under("linear_fc1"), part.under("linear_fc2"), compute),
            )
            for part in map(weights.under, names)
        )

    def size(self, height: int, width: int, frames: int, max_pixels: int) -> tuple[int, int]:
        """The processor's rule: the nearest whole tokens, scaled if the total is out of bounds."""
        if (grow := _TOKEN / min(height, width)) > 1:
            height, width = int(height * grow), int(width * grow)
        rows, columns = round(height / _TOKEN), round(width / _TOKEN)
        total, least = frames * rows * columns * _TOKEN**2, min(self._min_pixels, max_pixels)
        if total > max_pixels:
            shrink = math.sqrt(frames * height * width / max_pixels)
            rows, columns = (max(1, math.floor(n / shrink / _TOKEN)) for n in (height, width))
        elif total < least:
            grow = math.sqrt(least / (frames * height * width))
            rows, columns = (math.ceil(n * grow / _TOKEN) for n in (height, width))
        return rows * _TOKEN, columns * _TOKEN

    def resize(self, pixels: Array, size: tuple[int, int]) -> Tensor:
        return Resize(*size, "squash").stage(pixels, torch.device("cpu"))

    def layout(self, video: Tensor, times_seconds: Sequence[float]) -> str:
        picture = self.placeholder * (video.shape[1] * video.shape[2] // _TOKEN**2)
        return "".join(
            f"<{(first + second) / 2:.1f} seconds><|vision_start|>{picture}<|vision_end|>"
            for first, second in zip(times_seconds[::2], times_seconds[1::2], strict=True)
        )

    def positions(self, video: Tensor, is_placeholder: Tensor) -> Tensor:
        """A picture's tokens share a time, and move the text on by the longer of its sides."""
        rows, columns = video.shape[1] // _TOKEN, video.shape[2] // _TOKEN
        grid = torch.cartesian_prod(torch.arange(1), torch.arange(rows), torch.arange(columns))
        steps = (~is_placeholder).long()
        steps[is_placeholder.nonzero()[len(grid) - 1 :: len(grid)]] = max(rows, columns)
        positions = (steps.cumsum(0) - steps)[:, None].repeat(1, 3)
        positions[is_placeholder] += grid.repeat(len(video) // 2, 1)
        return positions

    def encode(self, video: Tensor) -> list[Tensor]:
        rows, columns = video.shape[1] // PATCH, video.shape[2] // PATCH
        places = F.interpolate(self._places, (rows, columns), mode="bilinear", align_corners=True)
        grid = torch.cartesian_prod(torch.arange(rows), torch.arange(columns)).to(places.device)
        rotate = Rotation((grid[..., None] * self._frequencies).flatten(1))
        pairs = video.view(-1, 2, rows, PATCH, columns, PATCH, 3).permute(0, 2, 4, 1, 3, 5, 6)
        outputs = []
        for patches in self._groups(pairs.flatten(3).flatten(1, 2), rows * columns):
            x, tapped = self._embed(patches).add_(places[0].flatten(1).T), []
            for number, block in enumerate(self._blocks):
                block(x, rotate)
                if number in self._taps:
                    norm, mlp = self._tap_mergers[self._taps.index(number)]
                    tapped.append(mlp(norm(merge(x, rows, 2))))
            norm, mlp = self._merger
            outputs.append([mlp(merge(norm(x), rows, 2)), *tapped])
        return [torch.cat(parts).float() for parts in zip(*outputs, strict=True)]
