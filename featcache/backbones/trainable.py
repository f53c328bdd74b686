"""Transformer layers that can be trained. Their weights have open_clip's names."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from featcache.backbones.blocks import split_heads

_QUICK_GELU = 1.702


def quick_gelu(x: Tensor) -> Tensor:
    return F.silu(_QUICK_GELU * x) / _QUICK_GELU


class Attention(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.in_proj_weight = nn.Parameter(nn.init.xavier_uniform_(torch.empty(3 * width, width)))
        self.in_proj_bias = nn.Parameter(torch.zeros(3 * width))
        self.out_proj = nn.Linear(width, width)

    def forward(
        self,
        x: Tensor,
        memory: Tensor | None = None,
        mask: Tensor | None = None,
        causal: bool = False,
    ) -> Tensor:
        """`x` attends to `memory`, or else to itself. `mask` is true for the real ones of those,
        and a row with none gives zero."""
        weight, bias, width = self.in_proj_weight, self.in_proj_bias, x.shape[-1]
        if memory is None:
            query, key, value = split_heads(F.linear(x, weight, bias), 3, self.heads)
        else:
            weights, biases = (each.split([width, 2 * width]) for each in (weight, bias))
            (query,) = split_heads(F.linear(x, weights[0], biases[0]), 1, self.heads)
            key, value = split_heads(F.linear(memory, weights[1], biases[1]), 2, self.heads)
        allowed = None if mask is None else (mask | ~mask.any(1, keepdim=True))[:, None, None]
        mixed = F.scaled_dot_product_attention(query, key, value, allowed, is_causal=causal)
        out: Tensor = self.out_proj(mixed.transpose(1, 2).flatten(2))
        return out if mask is None or memory is None else out * mask.any(1)[:, None, None]


class Mlp(nn.Module):
    def __init__(
        self, width: int, hidden: int, out: int, bias: bool = True, quick: bool = True
    ) -> None:
        super().__init__()
        self.c_fc, self.c_proj = nn.Linear(width, hidden, bias), nn.Linear(hidden, out, bias)
        self._activation = quick_gelu if quick else F.gelu

    def forward(self, x: Tensor) -> Tensor:
        out: Tensor = self.c_proj(self._activation(self.c_fc(x)))
        return out


class Block(nn.Module):
    def __init__(
        self,
        width: int,
        heads: int,
        eps: float = 1e-5,
        hidden: int | None = None,
        quick: bool = True,
    ) -> None:
        super().__init__()
        self.ln_1, self.attn = nn.LayerNorm(width, eps), Attention(width, heads)
        self.ln_2 = nn.LayerNorm(width, eps)
        self.mlp = Mlp(width, hidden or 4 * width, width, quick=quick)

    def forward(self, x: Tensor, mask: Tensor | None = None, causal: bool = False) -> Tensor:
        return self.feed_forward(x + self.attn(self.ln_1(x), None, mask, causal))

    def feed_forward(self, x: Tensor) -> Tensor:
        out: Tensor = x + self.mlp(self.ln_2(x))
        return out
