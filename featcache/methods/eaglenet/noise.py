"""Random numbers by the ten million. torch draws one number an element, slowly on a CPU; here
each 64-bit draw serves several elements."""

import math

import torch
from torch import Tensor


def _bits(shape: tuple[int, ...], dtype: torch.dtype, device: torch.device) -> Tensor:
    count = math.prod(shape)
    words = torch.empty(-(-count * dtype.itemsize // 8), dtype=torch.int64, device=device)
    return words.random_(-(2**63), None).view(dtype)[:count].view(shape)


def uniform(shape: tuple[int, ...], device: torch.device) -> Tensor:
    """On [0, 1), in 65,536 steps."""
    return _bits(shape, torch.int16, device).float().mul_(2**-16).add_(0.5)


def half_kept(like: Tensor) -> Tensor:
    """Dropout's factors at a rate of one half: 0 or 2."""
    return _bits(tuple(like.shape), torch.uint8, like.device).bitwise_and_(2).to(like.dtype)
