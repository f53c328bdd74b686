"""EagleNet's energy of a pair, and its loss against real negatives and sampled fakes."""

from typing import Literal

import torch
from torch import Tensor, nn

from featcache.methods.model import masked_mean, unit

EnergyKind = Literal["mlp", "bilinear", "cossim"]
EnergyPooling = Literal["mean", "max", "min", "video"]

_REPLAY_SIZE, _REPLAY_SHARE, _LANGEVIN_NOISE = 500, 0.95, 0.005
_TEXTS_AT_ONCE = 4


class Energy(nn.Module):
    def __init__(self, width: int, frames: int, kind: EnergyKind, pooling: EnergyPooling) -> None:
        super().__init__()
        self.kind, self.pooling = kind, pooling
        if kind != "cossim":
            self.first = nn.Linear(width * (2 if kind == "mlp" else 1), width)
        if kind == "mlp":
            self.second = nn.Linear(width, 1)
        self.replay = nn.Buffer(torch.zeros(_REPLAY_SIZE, 1 + frames, width))  # newest first
        self.filled = nn.Buffer(torch.tensor(0))

    def forward(self, texts: Tensor, frames: Tensor, mask: Tensor) -> Tensor:
        """Texts (..., width) are broadcast against frames (videos, frames, width)."""
        if self.pooling == "video":
            frames, mask = masked_mean(frames, mask)[:, None], mask.any(1, keepdim=True)
        if self.kind == "mlp":  # its first layer is a sum of two halves, each computed once
            for_frames, for_texts = self.first.weight.chunk(2, 1)
            own = nn.functional.linear(texts, for_texts, self.first.bias)[..., None, :]
            hidden = frames @ for_frames.T
            # All pairs are taken a few texts at a time, which a CPU's cache holds.
            parts = own.split(_TEXTS_AT_ONCE) if own.ndim > 3 and own.is_cpu else [own]
            each = torch.cat([self.second((hidden + part).relu_()) for part in parts])
            each = each[..., 0].to(texts.dtype)
        else:
            texts = unit(texts) if self.kind == "cossim" else self.first(unit(texts))
            each = -torch.einsum("...d,...md->...m", texts, unit(frames)).to(frames.dtype)
        if self.pooling == "max":
            return each.masked_fill(~mask, -torch.inf).amax(-1)
        if self.pooling == "min":
            return each.masked_fill(~mask, torch.inf).amin(-1)
        return masked_mean(each[..., None], mask)[..., 0]

    def of_joined(self, pairs: Tensor) -> Tensor:
        """(pairs, 1 + frames, width), with the text first."""
        return self.forward(
            pairs[:, 0], pairs[:, 1:], torch.ones_like(pairs[:, 1:, 0], dtype=torch.bool)
        )

    def descend(self, pairs: Tensor) -> Tensor:
        with torch.enable_grad():
            pairs = pairs.detach().requires_grad_()
            (slope,) = torch.autograd.grad(self.of_joined(pairs).sum(), pairs)
        return pairs.detach() - slope

    def fakes(self, count: int, steps: int, generator: torch.Generator) -> Tensor:
        """Langevin sampling, started mostly from earlier fakes."""
        device, filled = self.replay.device, int(self.filled)
        pairs = torch.rand(count, *self.replay.shape[1:], generator=generator, device=device)
        old = torch.randperm(filled, generator=generator, device=device)
        old = old[: int(_REPLAY_SHARE * count)]
        pairs = pairs if filled else 2 * pairs - 1
        pairs[: len(old)] = self.replay[old]
        for _ in range(steps):
            noise = torch.randn(pairs.shape, generator=generator, device=device)
            pairs = self.descend(pairs).add_(noise, alpha=_LANGEVIN_NOISE)
        self.replay.copy_(torch.cat([pairs, self.replay])[:_REPLAY_SIZE])
        self.filled.fill_(min(filled + count, _REPLAY_SIZE))
        return pairs

    def loss(
        self, texts: Tensor, frames: Tensor, mask: Tensor, fakes: Tensor, ignored: Tensor
    ) -> Tensor:
        energies = self.forward(texts[:, None], frames, mask)
        unmatched = (~ignored).fill_diagonal_(False)
        matched = _mean(energies.diagonal(), 1)
        others = (energies.square() - energies)[unmatched].sum() / unmatched.sum().clamp(min=1)
        return matched + (others + _mean(self.of_joined(fakes), -1)) / 2


def _mean(energies: Tensor, sign: int) -> Tensor:
    """The square keeps them from growing without bound."""
    return (sign * energies + energies.square()).mean()
