"""A Swin transformer whose tokens stay in window order, so that a block costs one gather."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from featcache.backbones.blocks import bert_style_block, split_heads
from featcache.backbones.compute import Compute
from featcache.backbones.layers import Linear, Norm, constant
from featcache.backbones.weights import Weights

_APART = -100.0  # the score between tokens that only a shift has put in one window


def _windows(grid: Tensor, window: int) -> Tensor:
    """(side, side) to (windows, window * window)."""
    count = len(grid) // window
    return grid.view(count, window, count, window).transpose(1, 2).reshape(count**2, -1)


class _WindowBlock:
    def __init__(
        self,
        weights: Weights,
        heads: int,
        side: int,
        shifted: bool,
        config: dict[str, Any],
        compute: Compute,
    ) -> None:
        window = min(config["window_size"], side)
        shift = window // 2 if shifted and side > window else 0
        self._block = bert_style_block(weights, heads, compute, config["layer_norm_eps"])
        grid = torch.arange(side**2).view(side, side).roll((-shift, -shift), (0, 1))
        self.order = _windows(grid, window).flatten()  # of the grid's cells, as this block needs
        cells = torch.arange(window**2)
        down, across = (at[:, None] - at + window - 1 for at in (cells // window, cells % window))
        table = weights["attention.self.relative_position_bias_table"].float()
        bias = table[down * (2 * window - 1) + across].permute(2, 0, 1)
        if shift:
            wrapped = (torch.arange(side) >= side - shift).long()
            regions = _windows(2 * wrapped[:, None] + wrapped, window)
            bias = bias + _APART * (regions[:, None, :, None] != regions[:, None, None])
        self._bias = constant(bias.reshape(1, -1, window**2, window**2).contiguous(), compute)

    def __call__(self, x: Tensor) -> Tensor:
        block, (_, kinds, size, _) = self._block, self._bias.shape
        windows = x.view(-1, size, x.shape[-1])
        # Windows join the heads, so that each has its own bias without a copy for each clip.
        query, key, value = (
            part.to(torch.float32, memory_format=torch.contiguous_format).reshape(
                -1, kinds, size, part.shape[-1]
            )
            for part in split_heads(block.project(windows), 3, block.heads)
        )
        mixed = F.scaled_dot_product_attention(query, key, value, self._bias)
        windows += block.attention_out(
            mixed.reshape(len(windows), block.heads, size, -1).transpose(1, 2).flatten(2)
        )
        x += block.feed_forward(x)
        return x


class _Merge:
    """Each square of four cells becomes one."""

    def __init__(self, weights: Weights, side: int, compute: Compute) -> None:
        grid = torch.arange(side**2).view(side // 2, 2, side // 2, 2)
        self.order = grid.permute(0, 2, 3, 1).flatten()
        self._norm = Norm(weights.under("norm"), compute)
        # Its product is the whole residual stream, so it is not rounded.
        self._reduce = Linear(weights["reduction.weight"], None, compute.in_float32)

    def __call__(self, x: Tensor) -> Tensor:
        return self._reduce(self._norm(x.view(len(x), -1, 4 * x.shape[-1])))


class Swin:
    def __init__(
        self, weights: Weights, config: dict[str, Any], side: int, compute: Compute
    ) -> None:
        self._steps: list[tuple[Tensor, _WindowBlock | _Merge]] = []
        order = torch.arange(side**2)
        stages = list(zip(config["depths"], config["num_attention_heads"], strict=True))
        for number, (depth, heads) in enumerate(stages):
            stage = weights.under(f"layers.{number}")
            steps: list[_WindowBlock | _Merge] = [
                _WindowBlock(stage.under(f"blocks.{n}"), heads, side, n % 2 == 1, config, compute)
                for n in range(depth)
            ]
            if number < len(stages) - 1:
                steps.append(_Merge(stage.under("downsample"), side, compute))
                side //= 2
            for step in steps:
                self._steps.append((order.argsort()[step.order].to(compute.device), step))
                order = torch.arange(side**2) if isinstance(step, _Merge) else step.order
        self._to_grid, self._side = order.argsort().to(compute.device), side
        self._last_norm = Norm(weights.under("norm"), compute)

    def __call__(self, x: Tensor) -> Tensor:
        """(batch, cells, width), row by row, to the last states as (batch, side, side, width)."""
        for gather, step in self._steps:
            x = step(x.index_select(1, gather))
        return self._last_norm(x[:, self._to_grid]).view(len(x), self._side, self._side, -1)
