"""Transformer blocks whose large products are of bytes.

The steps are fixed once, on inputs that never change, so that rounding fuses into the norms and
products and no value depends on its batch. A token that falls outside the bytes' range is never
clipped: it is computed again in floats. So other inputs can cost time, but no accuracy.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from featcache.backbones.blocks import Block
from featcache.backbones.compute import Compute
from featcache.backbones.integers import MOST, ByteProduct, to_bytes
from featcache.backbones.layers import Linear, Norm

# What an early block rounds is magnified by all that follow. By `Compute.coarse`, the shares of the
# depth from which the attention's inputs, and the MLP, are in bytes.
_FROM_DEPTH = {False: (1 / 4, 5 / 6), True: (1 / 6, 1 / 6)}
_FITTING = 0.998  # the share of the sample's tokens that the range is made for
# A few inputs may not show how far others lie from them. In a norm's units, which are deviations.
_LEAST_RANGE = 5.0
_CLASS_TOKENS = 2  # at most; they are unlike the others
_USUAL = slice(None), slice(_CLASS_TOKENS, None)
_SMOOTHING = 0.7  # how far a channel's step follows its spread, and not its weights' size
# Most hidden units lie just below zero, where a coarser step than this would lose them.
_LEAST_HIDDEN, _MOST_HIDDEN = -0.28, 18.0


def _lengths(columns: Tensor) -> Tensor:
    return columns.square().sum(0).sqrt()


class _NormedProduct:
    """A norm that gives bytes, with a step for each channel, and the product that reads them."""

    def __init__(self, norm: Norm, linear: Linear, sample: Tensor, least: float) -> None:
        (weight, bias), seen = linear.unpacked(), norm(sample[_USUAL]).flatten(0, 1)
        centre = seen.mean(0)
        offsets = (seen - centre).abs_()
        spread, size = (_lengths(each) + 1e-6 for each in (offsets, weight))
        step = spread**_SMOOTHING * size ** (_SMOOTHING - 1)
        step *= (offsets / step).amax(1).quantile(_FITTING).clamp(min=1e-6) / MOST
        step = step.maximum(least / MOST * norm.gain.abs())
        self._norm = norm.rescaled(centre, step)
        bias = bias + weight @ centre
        self.product = ByteProduct.nearest(weight.mul_(step), bias)

    def to_bytes(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """With a mask of the tokens that do not fit."""
        scaled = self._norm(x)
        fits = (scaled.amax(-1) <= MOST) & (scaled.amin(-1) >= -MOST)
        fits[:, 0] = False  # the class token becomes the result
        return to_bytes(scaled), ~fits


def _mended(
    result: Tensor, x: Tensor, unfit: Tensor, in_floats: Callable[[Tensor], Tensor]
) -> Tensor:
    at = unfit.flatten().nonzero()[:, 0]
    if len(at):
        # oneDNN compiles a kernel for each number of rows, so there are few such numbers.
        padded = torch.cat([at, at[:1].expand(-len(at) % 8)])
        again = in_floats(x.flatten(0, 1).index_select(0, padded))
        result.flatten(0, 1).index_copy_(0, at, again[: len(at)])
    return result


class _ByteProjection:
    def __init__(self, block: Block, sample: Tensor, least: float) -> None:
        assert isinstance(block.qkv, Linear)
        self._block, self._dtype = block, block.qkv.dtype
        self._qkv = _NormedProduct(block.attention_norm, block.qkv, sample, least)

    def __call__(self, x: Tensor) -> Tensor:
        rounded, unfit = self._qkv.to_bytes(x)
        return _mended(self._qkv.product(rounded, self._dtype), x, unfit, self._block.project)


class _ByteMlp:
    def __init__(self, block: Block, sample: Tensor, hidden: Tensor, least: float) -> None:
        self._block, self._up = block, _NormedProduct(block.mlp_norm, block.mlp.up, sample, least)
        most = min(float(hidden[_USUAL].amax(-1).float().quantile(_FITTING)), _MOST_HIDDEN)
        self._step = (max(most, least) - _LEAST_HIDDEN) / 254
        self._zero, (weight, bias) = (
            math.ceil(-_LEAST_HIDDEN / self._step),
            block.mlp.down.unpacked(),
        )
        self._down = ByteProduct.nearest(weight.mul_(self._step), bias, self._zero)

    def __call__(self, x: Tensor) -> Tensor:
        if x.shape[1] <= _CLASS_TOKENS:  # all that is kept of a last block
            return self._block.feed_forward(x)
        (rounded, unfit), up = self._up.to_bytes(x), self._block.mlp.up
        hidden = self._up.product(rounded, torch.uint8, up.activation, self._step, self._zero)
        unfit |= hidden.amax(-1) == 255
        return _mended(self._down(hidden, up.dtype), x, unfit, self._block.feed_forward)


@dataclass(frozen=True, kw_only=True)
class _IntegerBlock(Block):
    projection: Callable[[Tensor], Tensor]
    feeding: Callable[[Tensor], Tensor]

    def project(self, x: Tensor) -> Tensor:
        return self.projection(x)

    def feed_forward(self, x: Tensor) -> Tensor:
        return self.feeding(x)


def in_integers(
    blocks: Sequence[Block], x: Tensor, compute: Compute, least: float = _LEAST_RANGE
) -> list[Block]:
    """With the later ones in bytes, fitted to the tokens `x`, which are overwritten."""
    changed: list[Block] = []
    attention_from, mlp_from = _FROM_DEPTH[compute.coarse]
    for number, block in enumerate(blocks):
        depth = number / len(blocks)
        projection = _ByteProjection(block, x, least) if depth >= attention_from else block.project
        x += block.attention(block.project(x))
        hidden = block.mlp.up(block.mlp_norm(x))
        feeding = _ByteMlp(block, x, hidden, least) if depth >= mlp_from else block.feed_forward
        x += block.mlp.down(hidden)
        changed.append(_IntegerBlock(**vars(block), projection=projection, feeding=feeding))
    return changed
