"""Matrix products of bytes: twice as fast as bfloat16 with VNNI, and as float32 without it."""

from functools import cache

import torch
import torch.nn.functional as F
from torch import Tensor

HAS_ONEDNN = torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() in (
    "AVX2",
    "AVX512",
)
MOST = 127
_LOW_DIGIT = 2 * MOST  # a remainder of at most a half becomes at most 127


@cache
def has_vnni(device: torch.device) -> bool:
    """Without it, oneDNN adds the products of two neighbours in 16 bits, which can overflow."""
    return _is_exact(torch.full((64, 64), MOST), device)


@cache
def multiplies_bytes(device: torch.device) -> bool:
    """At least where each two neighbouring weights add up to a byte."""
    first = torch.randint(2, (64, 32), generator=torch.Generator().manual_seed(0))
    return _is_exact(torch.stack([first, 1 - first], -1).flatten(1) * MOST, device)


def _is_exact(digits: Tensor, device: torch.device) -> bool:
    if device.type != "cpu" or not HAS_ONEDNN:
        return False
    product = ByteProduct(digits, torch.ones(64), torch.zeros(64))
    return bool(
        (product(torch.full((64, 64), 255, dtype=torch.uint8)) == digits.sum(1) * MOST).all()
    )


def to_bytes(x: Tensor) -> Tensor:
    """Rounds floats from -127 to 127 in place. torch is ten times slower by way of uint8."""
    return x.round_().to(torch.int8).view(torch.uint8).bitwise_xor_(128)


def in_steps(weight: Tensor) -> tuple[Tensor, Tensor]:
    """The weight with each row scaled to reach 127, and the rows' steps. Without VNNI, the sum of
    two neighbours must also fit."""
    step = _reach(weight) / MOST
    if not has_vnni(weight.device):
        even = F.pad(weight, (0, weight.shape[1] % 2))
        step = step.maximum(_reach(even[:, ::2] + even[:, 1::2]) / MOST)
    return weight / step[:, None], step


def _reach(rows: Tensor) -> Tensor:
    return torch.maximum(rows.amax(1), -rows.amin(1)).clamp(min=1e-30)


class ByteProduct:
    """((x - zero) @ digits.T) * step + bias, from uint8. The digits are whole numbers."""

    def __init__(self, digits: Tensor, step: Tensor, bias: Tensor, zero: int = 128) -> None:
        self._bias = bias - zero * digits.sum(1) * step
        # Like those of `Linear`, these are the operators that torch.compile emits.
        packed = torch.ops.onednn.qlinear_prepack(digits.to(torch.int8), [600, digits.shape[1]])
        self._weight = 1.0, 0, packed, step, torch.zeros(len(step), dtype=torch.long)

    @classmethod
    def nearest(cls, weight: Tensor, bias: Tensor, zero: int = 128) -> "ByteProduct":
        scaled, step = in_steps(weight)
        return cls(scaled.round_(), step, bias, zero)

    def __call__(
        self,
        x: Tensor,
        dtype: torch.dtype = torch.float32,
        activation: str = "none",
        step: float = 1.0,
        zero: int = 0,
    ) -> Tensor:
        """A result in uint8 counts `step`s from `zero`, and stops at 0 and 255."""
        product: Tensor = torch.ops.onednn.qlinear_pointwise(
            x, *self._weight, self._bias, step, zero, dtype, activation, [], "none"
        )
        return product


def _two_digits(x: Tensor) -> tuple[Tensor, Tensor]:
    high = x.round()
    return high, x.sub_(high).mul_(_LOW_DIGIT).round_()


class BytePixels:
    """(pixels - 128) @ weight.T + bias, to about the precision of float32 in a third of its time:
    pixels are exact in a byte, and each weight is split into two."""

    def __init__(self, weight: Tensor, bias: Tensor) -> None:
        scaled, step = in_steps(weight)
        high, low = _two_digits(scaled)
        self._high, self._low = (
            ByteProduct(high, step, bias),
            ByteProduct(low, step / _LOW_DIGIT, 0 * bias),
        )

    def __call__(self, pixels: Tensor) -> Tensor:
        return self._high(pixels).add_(self._low(pixels))


class FineLinear:
    """x @ weight.T + bias in float32, with each number as two bytes. That keeps over a hundred
    times the precision of bfloat16, for half as much time again."""

    def __init__(self, weight: Tensor, bias: Tensor) -> None:
        (scaled, step), self._bias = in_steps(weight.float()), bias.to(torch.float32, copy=True)
        high, low = _two_digits(scaled)
        self._high = ByteProduct(high, step, 0 * self._bias)
        self._crossed = ByteProduct(torch.cat([low, high], 1), step / _LOW_DIGIT, 0 * self._bias)

    def __call__(self, x: Tensor) -> Tensor:
        scaled, step = in_steps(x.flatten(0, -2))
        high, low = map(to_bytes, _two_digits(scaled))
        product = self._high(high).add_(self._crossed(torch.cat([high, low], 1)))
        return torch.addcmul(self._bias, product, step[:, None], out=product).view(
            *x.shape[:-1], -1
        )
