"""CLIP's two towers. The plain ViT family runs on our layers; the rest run in open_clip."""

import importlib.util
import itertools
import runpy
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from typing import Any, Protocol

import torch
from torch import Tensor

from featcache.backbones.checkpoints import fetch
from featcache.backbones.clip_files import is_plain
from featcache.backbones.compute import Compute
from featcache.backbones.layers import Block, Linear, Mlp, Norm, PixelLinear, constant
from featcache.backbones.resize import Resize
from featcache.backbones.weights import Weights
from featcache.features.spec import Checkpoint
from featcache.features.values import Array


class ImageTower(Protocol):
    resize: Resize

    def __call__(self, pixels: Tensor) -> Tensor:
        """uint8 (frames, height, width, 3) to float32 (frames, dim), not normalised."""


class TextTower(Protocol):
    max_tokens: int  # of text, without the start and end marks

    def count_tokens(self, text: str) -> int: ...

    def pooled(self, texts: Sequence[str]) -> Array:
        """float32 (texts, dim), not normalised. A text is cut at `max_tokens`."""

    def tokens(self, texts: Sequence[str]) -> list[Array]:
        """For each text, the projected state of each token, with the start and end marks."""


def load_image_tower(checkpoint: Checkpoint, compute: Compute) -> ImageTower:
    if is_plain(checkpoint.config):
        return VisionTransformer(
            Weights.load(fetch(checkpoint).values()), checkpoint.config, compute
        )
    from featcache.backbones.open_clip_towers import OpenClipImageTower

    return OpenClipImageTower(checkpoint, compute)


def load_text_tower(checkpoint: Checkpoint, compute: Compute) -> TextTower:
    if is_plain(checkpoint.config):
        return TextTransformer(Weights.load(fetch(checkpoint).values()), checkpoint.config, compute)
    from featcache.backbones.open_clip_towers import OpenClipTextTower

    return OpenClipTextTower(checkpoint, compute)


def resize_for(config: dict[str, Any], size: int | Sequence[int]) -> Resize:
    height, width = (size, size) if isinstance(size, int) else size
    preprocess = config["preprocess_cfg"]
    interpolation = "bilinear" if preprocess["interpolation"] == "bilinear" else "bicubic"
    return Resize(height, width, preprocess["resize_mode"], interpolation, preprocess["fill_color"])


def normaliser(config: dict[str, Any], device: torch.device) -> Callable[[Tensor], Tensor]:
    """From uint8 with colour last."""
    mean, std = (
        torch.tensor(config["preprocess_cfg"][name], device=device) for name in ("mean", "std")
    )
    return lambda pixels: (pixels / 255 - mean) / std


def _blocks(
    weights: Weights, layers: int, heads: int, quick: bool, compute: Compute
) -> list[Block]:
    return [
        Block(
            heads,
            Norm(block.under("ln_1"), compute),
            Linear(block["attn.in_proj_weight"], block["attn.in_proj_bias"], compute),
            Linear.of(block.under("attn.out_proj"), compute),
            Norm(block.under("ln_2"), compute),
            Mlp(block.under("mlp.c_fc"), block.under("mlp.c_proj"), compute, quick),
            # The later layers magnify what the early ones round, attention scores most of all.
            exact_scores=number < layers // 2,
        )
        for number in range(layers)
        for block in [weights.under(f"transformer.resblocks.{number}")]
    ]


class VisionTransformer:
    def __init__(self, weights: Weights, config: dict[str, Any], compute: Compute) -> None:
        weights, vision = weights.under("visual"), config["model_cfg"]["vision_cfg"]
        self.resize = resize_for(config, vision.get("image_size", 224))
        kernel = weights["conv1.weight"].float().permute(0, 2, 3, 1)  # colour last, as pixels are
        self._patch = kernel.shape[1]
        # Normalising is folded into the patch embedding. Rounding this one layer to bfloat16
        # takes the worst frames below a cosine of 0.999, so it keeps its precision.
        mean, std = (torch.tensor(config["preprocess_cfg"][name]) for name in ("mean", "std"))
        bias = (kernel * ((128 / 255 - mean) / std)).sum((1, 2, 3))
        self._embed = PixelLinear((kernel / (255 * std)).flatten(1), bias, compute)
        positions = weights["positional_embedding"].float()
        self._class_token = constant(weights["class_embedding"] + positions[0], compute)
        self._positions = constant(positions[1:], compute)
        self._first_norm = Norm(weights.under("ln_pre"), compute)
        heads = len(kernel) // vision.get("head_width", 64)
        quick = config["model_cfg"]["quick_gelu"]
        self._blocks = _blocks(weights, vision.get("layers", 12), heads, quick, compute)
        self._last_norm = Norm(weights.under("ln_post"), compute)
        self._project = Linear(weights["proj"].T, None, compute.in_float32)

    def __call__(self, pixels: Tensor) -> Tensor:
        count, side = len(pixels), self._patch
        rows, columns = pixels.shape[1] // side, pixels.shape[2] // side
        grid = pixels[:, : rows * side, : columns * side].reshape(count, rows, side, columns, -1)
        patches = grid.transpose(2, 3).reshape(count, rows * columns, -1)
        tokens = self._embed(patches).add_(self._positions)
        x = self._first_norm(torch.cat([self._class_token.expand(count, 1, -1), tokens], dim=1))
        for block in self._blocks[:-1]:
            x = block(x)
        x = self._blocks[-1](x, only=slice(0, 1))  # nothing reads the other tokens again
        return self._project(self._last_norm(x[:, 0]))


@cache
def _tokenizer() -> Any:
    """open_clip's own, run from its file: importing the whole package takes over two seconds."""
    package = importlib.util.find_spec("open_clip")
    assert package is not None and package.origin is not None
    return runpy.run_path(str(Path(package.origin).with_name("tokenizer.py")))["_tokenizer"]


class TextTransformer:
    def __init__(self, weights: Weights, config: dict[str, Any], compute: Compute) -> None:
        text, quick = config["model_cfg"]["text_cfg"], config["model_cfg"]["quick_gelu"]
        self._device, self._tokenizer = compute.device, _tokenizer()
        self._vocabulary = constant(weights["token_embedding.weight"], compute)
        self._positions = constant(weights["positional_embedding"], compute)
        self._blocks = _blocks(
            weights, text.get("layers", 12), text.get("heads", 8), quick, compute
        )
        self._last_norm = Norm(weights.under("ln_final"), compute)
        self._project = Linear(weights["text_projection"].T, None, compute.in_float32)
        self.max_tokens = len(self._positions) - 2

    def count_tokens(self, text: str) -> int:
        return len(self._tokenizer.encode(text))

    def pooled(self, texts: Sequence[str]) -> Array:
        return torch.cat(self._states(texts, slice(-1, None))).cpu().numpy()

    def tokens(self, texts: Sequence[str]) -> list[Array]:
        return [states.cpu().numpy() for states in self._states(texts, slice(None))]

    def _states(self, texts: Sequence[str], only: slice) -> list[Tensor]:
        """Texts of one length run together, so nothing is ever padded."""
        start, end = self._tokenizer.sot_token_id, self._tokenizer.eot_token_id
        ids = [[start, *self._tokenizer.encode(text)[: self.max_tokens], end] for text in texts]
        by_length = sorted(range(len(ids)), key=lambda index: len(ids[index]))
        states: dict[int, Tensor] = {}
        for length, members in itertools.groupby(by_length, lambda index: len(ids[index])):
            group = list(members)
            x = self._vocabulary[torch.tensor([ids[index] for index in group], device=self._device)]
            x += self._positions[:length]
            for block in self._blocks:
                x = block(x, causal=True)
            states.update(zip(group, self._project(self._last_norm(x[:, only])), strict=True))
        return [states[index] for index in range(len(ids))]
