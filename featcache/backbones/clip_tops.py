"""CLIP's towers from a cached block on, with their last blocks open to training."""

from collections.abc import Callable
from typing import Literal

import torch
from torch import Tensor, nn

from featcache.backbones.trainable import Block
from featcache.backbones.weights import Weights
from featcache.features.spec import Checkpoint

Tower = Literal["vision_cfg", "text_cfg"]

SHIFTED_BLOCKS = 2


def tower_layers(checkpoint: Checkpoint, tower: Tower) -> int:
    return int(checkpoint.config["model_cfg"][tower].get("layers", 12))


def load_into(module: nn.Module, weights: Weights) -> None:
    module.load_state_dict({name: weights[name] for name in module.state_dict()})


class _Top(nn.Module):
    """Blocks `first` to the last. The last `trained` of them, the norm and the projection learn."""

    def __init__(
        self, checkpoint: Checkpoint, tower: Tower, first: int, trained: int, weights: Weights
    ) -> None:
        super().__init__()
        model, vision = checkpoint.config["model_cfg"], tower == "vision_cfg"
        projection = weights["proj" if vision else "text_projection"]
        width, layers = len(projection), tower_layers(checkpoint, tower)
        config = model[tower]
        heads = width // config.get("head_width", 64) if vision else config.get("heads", 8)
        self.blocks = nn.ModuleList()
        for number in range(first, layers):
            stored = weights.under(f"transformer.resblocks.{number}")
            hidden = len(stored["mlp.c_fc.bias"])
            block = Block(width, heads, hidden=hidden, quick=model["quick_gelu"])
            load_into(block, stored)
            self.blocks.append(block.requires_grad_(number >= layers - trained))
        self.norm = nn.LayerNorm(width)
        load_into(self.norm, weights.under("ln_post" if vision else "ln_final"))
        self.projection = nn.Parameter(projection.to(torch.float32, copy=True))


class TextTop(_Top):
    """With `first` of None it reads token ids, and else the tokens that enter that block."""

    def __init__(self, checkpoint: Checkpoint, first: int | None, trained: int) -> None:
        weights = Weights.of(checkpoint)
        super().__init__(checkpoint, "text_cfg", first or 0, trained, weights)
        self.reads_ids = first is None
        if self.reads_ids:
            self.vocabulary = nn.Embedding.from_pretrained(weights["token_embedding.weight"])
            self.positions = nn.Embedding.from_pretrained(weights["positional_embedding"])

    def forward(self, x: Tensor, only: Tensor | None = None) -> Tensor:
        """The projected state of every token, or of the one at position `only` in each row."""
        if self.reads_ids:
            x = self.vocabulary(x).float() + self.positions.weight[: x.shape[1]]
        for block in self.blocks:
            x = block(x.float(), causal=True)
        if only is not None:
            x = x[torch.arange(len(x), device=x.device), only]
        out: Tensor = self.norm(x) @ self.projection
        return out


class VisionTop(_Top):
    def __init__(self, checkpoint: Checkpoint, first: int, trained: int, shift: bool) -> None:
        weights = Weights.of(checkpoint).under("visual")
        super().__init__(checkpoint, "vision_cfg", first, trained, weights)
        self._shifted = SHIFTED_BLOCKS * shift

    def forward(self, tokens: Tensor, mask: Tensor) -> Tensor:
        """(videos, frames, tokens, width) to (videos, frames, dim). Only real frames are run."""
        x, shift = tokens[mask].float(), patch_shift(mask, tokens.shape[2])
        for remaining, block in zip(range(len(self.blocks), 0, -1), self.blocks, strict=True):
            assert isinstance(block, Block)
            normed = shift(block.ln_1(x)) if remaining <= self._shifted else block.ln_1(x)
            if remaining > 1:
                x = block.feed_forward(x + block.attn(normed))
            else:  # nothing reads the other tokens again
                x = block.feed_forward(x[:, :1] + block.attn(normed[:, :1], normed))
        real = self.norm(x[:, 0]) @ self.projection
        frames: Tensor = real.new_zeros(*mask.shape, real.shape[-1]).index_put((mask,), real)
        return frames


def patch_shift(mask: Tensor, count: int) -> Callable[[Tensor], Tensor]:
    """EagleNet's swap of some of each frame's `count` tokens with those of its neighbours.

    It applies to the real frames laid end to end; a video's first and last keep their own.
    """
    own = torch.arange(int(mask.sum()), device=mask.device)
    place, last = mask.cumsum(1)[mask], mask.sum(1, keepdim=True).expand_as(mask)[mask]
    source, step = own[:, None].repeat(1, count), max(1, count // 7)
    source[:, 1::step] = (own - (place > 1).long())[:, None]
    source[:, 4::step] = (own + (place < last).long())[:, None]
    index = (source * count + torch.arange(count, device=mask.device)).flatten()
    return lambda x: x.flatten(0, 1).index_select(0, index).view_as(x)
