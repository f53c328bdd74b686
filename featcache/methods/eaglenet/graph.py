"""EagleNet's graph over a pair's text candidates and frames, which weighs the candidates.

The paper's masked attention over all nodes is computed relation by relation. What depends on
the video alone is computed once for it, and of the second layer only the logits that are read.
Tensors are laid out (heads, videos, texts, nodes, width).
"""

from typing import cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from featcache.methods.eaglenet.noise import half_kept

_SLOPE = 0.1


def _uniform(*shape: int) -> nn.Parameter:
    """As torch starts a linear layer."""
    return nn.Parameter(torch.empty(shape).uniform_(-(shape[-1] ** -0.5), shape[-1] ** -0.5))


class Relation(nn.Module):
    def __init__(self, width: int, heads: int, head_width: int) -> None:
        super().__init__()
        self.weight = _uniform(heads, head_width, width)
        self.left, self.right = _uniform(head_width), _uniform(head_width)

    def sides(self) -> Tensor:
        """(2, heads, width): the logit's two vectors, carried back through the projection. They
        give a node's part of a logit when it attends, and when it is attended to."""
        return torch.einsum("se,hed->shd", torch.stack([self.left, self.right]), self.weight)


class _Projection:
    """Nodes (..., width) through several relations in one product, with the heads put first."""

    def __init__(self, relations: list[Relation], own: nn.Linear | None) -> None:
        parts = [w for each in relations for w in (each.weight, *each.sides()[:, :, None])]
        parts += [own.weight[None]] if own else []
        self._shapes = [part.shape[:2] for part in parts]
        self._weight = torch.cat([part.flatten(0, 1) for part in parts])
        if torch.is_autocast_enabled(device := self._weight.device.type):  # once for all tiles
            self._weight = self._weight.to(torch.get_autocast_dtype(device))

    def __call__(self, nodes: Tensor) -> list[Tensor]:
        """For each relation its messages, left sides and right sides; then the own state."""
        parts = F.linear(nodes, self._weight).split([a * b for a, b in self._shapes], -1)
        return [x.unflatten(-1, s).movedim(-2, 0) for x, s in zip(parts, self._shapes, strict=True)]


def _attention(left: Tensor, right: Tensor) -> Tensor:
    """From (..., nodes, 1) each. A softmax over so few is quicker in float32."""
    wide = torch.promote_types(left.dtype, torch.float32)
    logits = F.leaky_relu(left.to(wide) + right.to(wide).mT, _SLOPE)
    return logits.softmax(-1).to(left.dtype)


class Graph(nn.Module):
    """A plain graph has one relation over all nodes, and no weight for a node's own state."""

    def __init__(self, width: int, heads: int, head_width: int, relational: bool) -> None:
        super().__init__()
        names = ("tt", "ff", "tf") if relational else ("all",)
        self.relations = nn.ModuleDict({n: Relation(width, heads, head_width) for n in names})
        self.own = nn.Linear(width, head_width, bias=False) if relational else None
        self.second = Relation(heads * head_width, heads, width)

    def _projection(self, among: str) -> _Projection:
        names = ("tf", among) if self.own else ("all",)
        return _Projection([cast(Relation, self.relations[name]) for name in names], self.own)

    def for_videos(self, frames: Tensor, mask: Tensor) -> tuple[Tensor, ...]:
        """All that the pairs of these videos (videos, frames, width) share, by video."""
        messages, left, right, *others = self._projection("ff")(frames)
        base, padding = messages, ~mask[..., None]
        if others:
            among, own_left, own_right, own = others
            base = own + _attention(own_left, own_right.masked_fill(padding, -torch.inf)) @ among
        shares = mask / mask.sum(1, keepdim=True, dtype=frames.dtype)
        parts = messages, left, right.masked_fill(padding, -torch.inf), base
        return (*(each.transpose(0, 1) for each in parts), shares)

    def for_tiles(self) -> tuple[_Projection, Tensor]:
        """The candidates' projection, and the second layer's sides by head of the first."""
        return self._projection("tt"), self.second.sides().mT.unflatten(
            1, (len(self.second.weight), -1)
        )

    def forward(
        self, texts: Tensor, videos: tuple[Tensor, ...], weights: tuple[_Projection, Tensor]
    ) -> Tensor:
        """Weights (videos, texts, candidates) for candidates (videos, texts, candidates, width)."""
        messages, left, right, base = (each.transpose(0, 1)[:, :, None] for each in videos[:4])
        to_frames, text_left, text_right, *others = weights[0](texts)
        if others:
            among, own_left, own_right, own = others
            new_texts = _attention(own_left, own_right) @ among
            from_frames = _attention(text_left, right).flatten(2, 3) @ messages[:, :, 0]
            new_texts = new_texts + from_frames.view_as(new_texts) + own
            new_frames = _attention(left, text_right) @ to_frames + base
        else:
            pairs = ((left, text_left), (right, text_right), (messages, to_frames))
            joined = [torch.cat([a.expand(*b.shape[:3], *a.shape[3:]), b], 3) for a, b in pairs]
            nodes = _attention(joined[0], joined[1]) @ joined[2]
            new_frames, new_texts = nodes.split([left.shape[3], texts.shape[2]], 3)
        of_frames, of_texts = (
            self._read(*each).to(texts.dtype)
            for each in zip((new_frames, new_texts), weights[1], strict=True)
        )
        logits = F.leaky_relu(of_frames.mT[..., None] + of_texts.mT[..., None, :], _SLOPE).mean(2)
        mean: Tensor = (logits * videos[4][:, None, :, None]).sum(2)
        return mean.softmax(-1)

    def _read(self, nodes: Tensor, reader: Tensor) -> Tensor:
        nodes = nodes.relu() * half_kept(nodes) if self.training else nodes.relu()
        return torch.bmm(nodes.flatten(1, 3), reader).sum(0).view(*nodes.shape[1:4], -1)
