"""The transformer block that our networks share, for inference only."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeVar

import torch
import torch.nn.functional as F
from torch import Tensor

from featcache.backbones.compute import Compute
from featcache.backbones.layers import Linear, Mlp, Norm
from featcache.backbones.weights import Weights

T = TypeVar("T")

_LONG_KEYS = 128
_SCORES_AT_ONCE = 2**19  # attention scores that fit in a core's cache


def split_heads(x: Tensor, parts: int, heads: int) -> tuple[Tensor, ...]:
    """(batch, tokens, parts * width) to `parts` views of (batch, heads, tokens, head width)."""
    return torch.unbind(x.unflatten(-1, (parts, heads, -1)).permute(2, 0, 3, 1, 4))


def attend(
    query: Tensor, key: Tensor, value: Tensor, causal: bool = False, exact_scores: bool = False
) -> Tensor:
    """(batch, heads, tokens, head width) each; returns (batch, query tokens, width)."""
    if query.dtype != torch.bfloat16 or causal:
        mixed = F.scaled_dot_product_attention(query, key, value, is_causal=causal)
        return mixed.transpose(1, 2).flatten(2)
    # On a CPU, torch's fused kernel takes two to four times as long in bfloat16.
    batch, heads, tokens, width = query.shape
    score_type = torch.float32 if exact_scores else query.dtype
    query, key = (
        x.to(score_type, memory_format=torch.contiguous_format).flatten(0, 1) for x in (query, key)
    )
    value, unused = value.flatten(0, 1), query.new_empty(())
    softmax_type = torch.float32 if key.shape[1] < _LONG_KEYS else None  # faster on short rows
    mixed = value.new_empty(query.shape)
    step = max(1, _SCORES_AT_ONCE // (tokens * key.shape[1]))
    if key.shape[1] >= _LONG_KEYS:  # row by row, or the batch's size would change the rounding
        step = min(step, heads)
    for first in range(0, batch * heads, step):
        part = slice(first, first + step)
        scores = torch.baddbmm(unused, query[part], key[part].mT, beta=0, alpha=width**-0.5)
        weights = scores.softmax(-1, dtype=softmax_type).to(value.dtype)
        torch.bmm(weights, value[part], out=mixed[part])
    return mixed.view(batch, heads, tokens, width).transpose(1, 2).flatten(2)


@dataclass(frozen=True)
class Block:
    heads: int
    attention_norm: Norm
    qkv: Callable[[Tensor], Tensor]
    attention_out: Callable[[Tensor], Tensor]
    mlp_norm: Norm
    mlp: Mlp
    exact_scores: bool = False
    extra: Tensor | None = None  # (2, width): a learned key and value that every query also sees

    def __call__(self, x: Tensor, causal: bool = False, only: slice = slice(None)) -> Tensor:
        """Updates float32 (batch, tokens, width) in place and returns the tokens `only` of it."""
        mixed = self.attention(self.project(x), causal, only)
        x = x[:, only]
        x += mixed
        x += self.feed_forward(x)
        return x

    def project(self, x: Tensor) -> Tensor:
        return self.qkv(self.attention_norm(x))

    def feed_forward(self, x: Tensor) -> Tensor:
        return self.mlp(self.mlp_norm(x))

    def norm_after(self, x: Tensor, only: slice = slice(None)) -> Tensor:
        """As BERT orders it."""
        x = self.attention_norm(x[:, only] + self.attention(self.qkv(x), False, only))
        return self.mlp_norm(x.add_(self.mlp(x)))

    def attention(self, qkv: Tensor, causal: bool = False, only: slice = slice(None)) -> Tensor:
        query, key, value = split_heads(qkv, 3, self.heads)
        if self.extra is not None:
            extra = (
                self.extra.to(key).view(2, 1, self.heads, 1, -1).expand(-1, len(key), -1, -1, -1)
            )
            key, value = torch.cat([key, extra[0]], 2), torch.cat([value, extra[1]], 2)
        return self.attention_out(attend(query[:, :, only], key, value, causal, self.exact_scores))


def bert_style_block(
    layer: Weights,
    heads: int,
    compute: Compute,
    eps: float,
    attention: str = "attention.self",
    norms: tuple[str, str] = ("layernorm_before", "layernorm_after"),
    exact_scores: bool = False,
) -> Block:
    """From the names that transformers gives the weights of BERT, ViT and Swin."""
    parts = [layer.under(f"{attention}.{name}") for name in ("query", "key", "value")]
    weight, bias = (torch.cat([part[name] for part in parts]) for name in ("weight", "bias"))
    return Block(
        heads,
        Norm(layer.under(norms[0]), compute, eps),
        Linear(weight, bias, compute),
        Linear.of(layer.under("attention.output.dense"), compute),
        Norm(layer.under(norms[1]), compute, eps),
        Mlp(layer.under("intermediate.dense"), layer.under("output.dense"), compute),
        exact_scores,
    )


def by_length(
    ids: Sequence[Sequence[int]], run: Callable[[Tensor], Sequence[T]], device: torch.device
) -> list[T]:
    """Texts of one length run together, so nothing is ever padded."""
    order = sorted(range(len(ids)), key=lambda index: len(ids[index]))
    outputs: dict[int, T] = {}
    for _, members in itertools.groupby(order, lambda index: len(ids[index])):
        group = list(members)
        batch = torch.tensor([ids[index] for index in group], device=device)
        outputs.update(zip(group, run(batch), strict=True))
    return [outputs[index] for index in range(len(ids))]
