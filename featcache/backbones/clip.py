"""CLIP's two towers. The plain ViT family runs on our layers; the rest run in open_clip."""

import importlib.util
import math
import runpy
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor

from featcache.backbones.blocks import Block, by_length
from featcache.backbones.clip_files import is_plain
from featcache.backbones.compute import Compute
from featcache.backbones.integer_blocks import in_integers
from featcache.backbones.layers import (
    Linear,
    Mlp,
    Norm,
    constant,
    fine_linear,
    pixel_linear,
    rows_of,
)
from featcache.backbones.resize import Resize
from featcache.backbones.samples import sample_pictures
from featcache.backbones.weights import Weights
from featcache.features.spec import Checkpoint
from featcache.features.values import Fields


class ImageTower(Protocol):
    resize: Resize

    def embed(self, pixels: Tensor) -> Tensor:
        """uint8 (frames, height, width, 3) to what `run` takes."""

    def blank(self) -> Tensor:
        """The same for one frame that is zero after normalisation."""

    def run(self, embedded: Tensor, block: int | None = None) -> list[Fields]:
        """For each frame, float32 "values" (dim,) and the "tokens" that enter `block`."""


class TextForm(NamedTuple):
    pooled: bool = True  # else the projected state of each token, with the start and end marks
    context_length: int | None = None  # if shorter than the model's
    padded: bool = False  # with id 0, to the context's length
    block: int | None = None


WHOLE_POOLED = TextForm()


class TextTower(Protocol):
    max_tokens: int  # of text, without the start and end marks

    def count_tokens(self, text: str) -> int: ...

    def encode(self, texts: Sequence[str], form: TextForm = WHOLE_POOLED) -> list[Fields]:
        """For each text, cut to the context: float32 "values", not normalised; and from a plain
        CLIP, "token_ids" and the "tokens" that enter the form's block."""


def load_image_tower(checkpoint: Checkpoint, compute: Compute) -> ImageTower:
    if is_plain(checkpoint.config):
        return VisionTransformer(Weights.of(checkpoint), checkpoint.config, compute)
    from featcache.backbones.open_clip_towers import OpenClipImageTower

    return OpenClipImageTower(checkpoint, compute)


def load_text_tower(checkpoint: Checkpoint, compute: Compute) -> TextTower:
    if is_plain(checkpoint.config):
        return TextTransformer(Weights.of(checkpoint), checkpoint.config, compute)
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
    weights: Weights, layers: int, heads: int, quick: bool, compute: Compute, fine: int = 0
) -> list[Block]:
    """The later blocks magnify what the early ones round, in their attention most of all. That of
    the first `fine` keeps more digits."""
    return [
        Block(
            heads,
            Norm(block.under("ln_1"), compute),
            linear(block["attn.in_proj_weight"], block["attn.in_proj_bias"], compute),
            linear(block["attn.out_proj.weight"], block["attn.out_proj.bias"], compute),
            Norm(block.under("ln_2"), compute),
            Mlp(block.under("mlp.c_fc"), block.under("mlp.c_proj"), compute, quick),
            exact_scores=number < layers // 4 and not compute.coarse,
        )
        for number in range(layers)
        for block in [weights.under(f"transformer.resblocks.{number}")]
        for linear in [fine_linear if number < fine else Linear]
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
        self._embed = pixel_linear((kernel / (255 * std)).flatten(1), bias, compute)
        positions = weights["positional_embedding"].float()
        self._class_token = constant(weights["class_embedding"] + positions[0], compute)
        self._positions = constant(positions[1:], compute)
        self._first_norm = Norm(weights.under("ln_pre"), compute)
        heads = len(kernel) // vision.get("head_width", 64)
        quick, layers = config["model_cfg"]["quick_gelu"], vision.get("layers", 12)
        fine = 0 if compute.coarse else min(2, math.ceil(layers / 6))
        self._blocks = _blocks(weights, layers, heads, quick, compute, fine)
        if compute.integers:
            sample = self._tokens(self.embed(sample_pictures(self.resize, len(positions))))
            # ViT-B/32 needs no least range.
            self._blocks = in_integers(self._blocks, sample, compute, least=0)
        self._last_norm = Norm(weights.under("ln_post"), compute)
        self._project = Linear(weights["proj"].T, None, compute.in_float32)

    def embed(self, pixels: Tensor) -> Tensor:
        count, side = len(pixels), self._patch
        rows, columns = pixels.shape[1] // side, pixels.shape[2] // side
        grid = pixels[:, : rows * side, : columns * side].reshape(count, rows, side, columns, -1)
        patches = grid.transpose(2, 3).reshape(count, rows * columns, -1)
        return self._embed(patches).add_(self._positions)

    def blank(self) -> Tensor:
        return self._positions[None]

    def _tokens(self, embedded: Tensor) -> Tensor:
        first = self._class_token.expand(len(embedded), 1, -1)
        return self._first_norm(torch.cat([first, embedded], dim=1))

    def run(self, embedded: Tensor, block: int | None = None) -> list[Fields]:
        x, arrays = self._tokens(embedded), {}
        for number, layer in enumerate(self._blocks):
            if number == block:
                arrays["tokens"] = x.clone()
            # After the last block nothing reads the other tokens again.
            x = layer(x, only=slice(1 if layer is self._blocks[-1] else None))
        return rows_of({"values": self._project(self._last_norm(x[:, 0])), **arrays})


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

    def encode(self, texts: Sequence[str], form: TextForm = WHOLE_POOLED) -> list[Fields]:
        start, end = self._tokenizer.sot_token_id, self._tokenizer.eot_token_id
        length = form.context_length or len(self._positions)
        ids = [[start, *self._tokenizer.encode(text)[: length - 2], end] for text in texts]
        if form.padded:
            ids = [each + [0] * (length - len(each)) for each in ids]
        return self.encode_ids(ids, form)

    def encode_ids(self, ids: Sequence[Sequence[int]], form: TextForm) -> list[Fields]:
        def run(batch: Tensor) -> list[Fields]:
            x = self._vocabulary[batch].add_(self._positions[: batch.shape[1]])
            arrays = {"token_ids": batch.int()}
            for number, block in enumerate(self._blocks):
                if number == form.block:
                    arrays["tokens"] = x.clone()
                x = block(x, causal=True)
            arrays["values"] = self._project(self._last_norm(x[:, -1] if form.pooled else x))
            return rows_of(arrays)

        return by_length(ids, run, self._device)
