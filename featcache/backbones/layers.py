"""The layers that our networks share, for inference only."""

import copy
from collections.abc import Callable, Mapping
from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor

from featcache.backbones.compute import Compute
from featcache.backbones.integers import HAS_ONEDNN, BytePixels, FineLinear, has_vnni
from featcache.backbones.weights import Weights
from featcache.features.values import Fields

Activation = Literal["none", "gelu", "swish"]

_ACTIVATIONS = {"none": lambda x: x, "gelu": F.gelu, "swish": F.silu}
_QUICK_GELU = 1.702  # QuickGELU(x) = swish(1.702 x) / 1.702


def constant(tensor: Tensor, compute: Compute) -> Tensor:
    """A float32 copy on the device, which does not keep the checkpoint's file mapped."""
    return tensor.to(compute.device, torch.float32, copy=compute.resident)


def rows_of(arrays: Mapping[str, Tensor]) -> list[Fields]:
    """From batches by name to the named arrays of each of their rows."""
    columns = [tensor.cpu().numpy() for tensor in arrays.values()]
    return [dict(zip(arrays, row, strict=True)) for row in zip(*columns, strict=True)]


class Linear:
    """activation(scale * (x @ weight.T + bias)), in the compute type."""

    def __init__(
        self,
        weight: Tensor,
        bias: Tensor | None,
        compute: Compute,
        activation: Activation = "none",
        scale: float = 1.0,
    ) -> None:
        self.dtype, self.activation, self._scale = compute.dtype, activation, scale
        self._packed = compute.resident and compute.device.type == "cpu" and HAS_ONEDNN
        if compute.resident:
            if scale != 1:
                weight, bias = (
                    weight.float() * scale,
                    None if bias is None else bias.float() * scale,
                )
            self._scale = 1.0
            weight = weight.to(compute.device, compute.dtype, copy=not self._packed).contiguous()
            # oneDNN adds a float32 bias before it rounds.
            bias_type = torch.float32 if self._packed else compute.dtype
            bias = None if bias is None else bias.to(compute.device, bias_type, copy=True)
        # These are the operators that torch.compile emits, without its minute of start-up.
        # Packed once, a product also gives each row the same bits in a batch of any size.
        self._weight = (
            torch.ops.mkldnn._reorder_linear_weight(weight, 600) if self._packed else weight
        )
        self._bias = bias

    @classmethod
    def of(cls, weights: Weights, compute: Compute) -> "Linear":
        return cls(weights["weight"], weights["bias"], compute)

    def unpacked(self) -> tuple[Tensor, Tensor]:
        """The weight and bias of a packed one, in float32."""
        assert self._packed and self._bias is not None
        return self._weight.to_dense().float(), self._bias

    def __call__(self, x: Tensor) -> Tensor:
        x = x.to(self.dtype)
        if self._packed and x.numel() == x.shape[-1]:  # oneDNN sums a lone row in another order
            return self(torch.stack([x, x]))[0]
        if self._packed:
            fused: Tensor = torch.ops.mkldnn._linear_pointwise(
                x, self._weight, self._bias, self.activation, [], "none"
            )
            return fused
        x = F.linear(x, self._weight.to(x), None if self._bias is None else self._bias.to(x))
        activated: Tensor = _ACTIVATIONS[self.activation](
            x if self._scale == 1 else x * self._scale
        )
        return activated


def pixel_linear(weight: Tensor, bias: Tensor, compute: Compute) -> Callable[[Tensor], Tensor]:
    """(pixels - 128) @ weight.T + bias, from uint8, to the precision of float32 products."""
    if compute.dtype == torch.bfloat16 and has_vnni(compute.device):
        return BytePixels(weight, bias)
    linear = Linear(weight, bias, compute.in_float32)
    return lambda pixels: linear(pixels.float().sub_(128))


def fine_linear(weight: Tensor, bias: Tensor, compute: Compute) -> Callable[[Tensor], Tensor]:
    """For a product that bfloat16 is too coarse for."""
    if compute.dtype != torch.bfloat16:
        return Linear(weight, bias, compute)
    if has_vnni(compute.device):
        return FineLinear(weight, bias)
    return Linear(weight, bias, compute.in_float32)


class Norm:
    def __init__(self, weights: Weights, compute: Compute, eps: float = 1e-5) -> None:
        self.gain, self._bias = (constant(weights[n], compute) for n in ("weight", "bias"))
        self._eps = eps

    def __call__(self, x: Tensor) -> Tensor:
        return F.layer_norm(x, self.gain.shape, self.gain, self._bias, self._eps)

    def rescaled(self, centre: Tensor, step: Tensor) -> "Norm":
        """Gives (this - centre) / step."""
        norm = copy.copy(self)
        norm.gain, norm._bias = self.gain / step, (self._bias - centre) / step
        return norm


class Mlp:
    def __init__(
        self, up: Weights, down: Weights, compute: Compute, quick_gelu: bool = False
    ) -> None:
        # QuickGELU's constants are folded into the weights, which leaves a fused swish.
        scale = _QUICK_GELU if quick_gelu else 1.0
        self.up = Linear(
            up["weight"], up["bias"], compute, "swish" if quick_gelu else "gelu", scale
        )
        self.down = Linear(down["weight"], down["bias"].float() * scale, compute, scale=1 / scale)

    def __call__(self, x: Tensor) -> Tensor:
        return self.down(self.up(x))


class Patches:
    """A one-channel convolution as a float32 matrix product: (batch, rows, columns) to tokens."""

    def __init__(self, weights: Weights, strides: tuple[int, int], compute: Compute) -> None:
        kernel = weights["weight"]
        self._size, self._strides = kernel.shape[2:], strides
        self._embed = Linear(kernel.flatten(1), weights.get("bias"), compute.in_float32)

    def __call__(self, x: Tensor) -> Tensor:
        for axis in (0, 1):
            x = x.unfold(axis + 1, self._size[axis], self._strides[axis])
        return self._embed(x.flatten(3).flatten(1, 2))
