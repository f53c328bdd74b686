"""EagleNet's score of every pair: text candidates, their graph, and pooling of the frames."""

from collections.abc import Callable
from typing import Literal, NamedTuple

import torch
from torch import Tensor, nn

from featcache.methods.eaglenet.graph import Graph
from featcache.methods.model import unit

GraphKind = Literal["relational", "plain", "none"]
Noise = Callable[[slice, slice], Tensor]  # of those videos and texts: (..., candidates, width)

_CPU_TILE, _GPU_TILE = (4, 16), (64, 256)  # videos and texts; a CPU's tile fits its cache


class Pairs(NamedTuple):
    """(videos, texts, ...) each."""

    scores: Tensor
    pooled: Tensor  # of unit length
    spread: Tensor  # of the candidates around the text


def _identity(width: int) -> nn.Linear:
    layer = nn.Linear(width, width)
    nn.init.eye_(layer.weight), nn.init.zeros_(layer.bias)
    return layer


class FramePooling(nn.Module):
    """X-Pool's: the text attends to the frames with one head."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.query, self.key, self.value, self.out, self.fc = (_identity(width) for _ in range(5))
        self.ln_1, self.ln_2, self.ln_3 = (nn.LayerNorm(width) for _ in range(3))
        self.dropout = nn.Dropout(0.3)

    def for_videos(self, frames: Tensor, mask: Tensor) -> tuple[Tensor, ...]:
        """The query's and the output's projections are linear, so they go to the frames' side."""
        normed = self.ln_1(frames)
        keys = self.key(normed) * frames.shape[-1] ** -0.5
        offsets = (keys @ self.query.bias).masked_fill(~mask, -torch.inf)
        return keys @ self.query.weight, offsets, self.out(self.value(normed))

    def forward(self, texts: Tensor, videos: tuple[Tensor, ...]) -> Tensor:
        keys, offsets, values = videos
        attention = (self.ln_1(texts) @ keys.mT + offsets[:, None]).softmax(-1)
        pooled = self.ln_2((attention @ values).to(texts.dtype))
        return unit(self.ln_3(pooled + self.dropout(self.fc(pooled))))


class Head(nn.Module):
    def __init__(
        self, width: int, frames: int, graph: GraphKind, heads: int, positions: bool
    ) -> None:
        super().__init__()
        self.radius = nn.Linear(frames, width)
        nn.init.eye_(self.radius.weight), nn.init.zeros_(self.radius.bias)
        self.positions = nn.Parameter(torch.randn(frames, width)) if positions else None
        self.graph = None
        if graph != "none":
            self.graph = Graph(width, heads, max(1, width // heads), graph == "relational")
        self.pooling = FramePooling(width)

    def forward(
        self, texts: Tensor, frames: Tensor, mask: Tensor, noise: Noise, scores_only: bool = False
    ) -> Pairs:
        """A pair's result depends on that text, that video and its noise, and on nothing else."""
        videos_at_once, texts_at_once = _CPU_TILE if texts.device.type == "cpu" else _GPU_TILE
        for_pooling = self.pooling.for_videos(frames, mask)
        for_graph: tuple[Tensor, ...] = ()
        if self.graph:
            nodes = frames if self.positions is None else frames + self.positions
            for_graph, layers = self.graph.for_videos(nodes, mask), self.graph.for_tiles()
        cosines = (unit(texts) @ unit(frames).mT * mask[:, None]).to(texts.dtype)
        split = (each.split(videos_at_once) for each in (cosines, *for_pooling, *for_graph))
        rows = []
        for row, (near, *shared) in enumerate(zip(*split, strict=True)):
            tiles, pooling, graph = [], tuple(shared[:3]), tuple(shared[3:])
            parts = zip(texts.split(texts_at_once), near.split(texts_at_once, 1), strict=True)
            for column, (some, their) in enumerate(parts):
                spread = self.radius(their).to(texts.dtype).exp()
                drawn = noise(_part(row, videos_at_once), _part(column, texts_at_once))
                candidates = torch.addcmul(some[:, None], drawn, spread[:, :, None])
                if self.graph:
                    weights = self.graph(candidates, graph, layers)
                    with torch.autocast(texts.device.type, enabled=False):
                        chosen = torch.addcmul(some, (weights[:, :, None] @ drawn)[:, :, 0], spread)
                    pooled = self.pooling(chosen, pooling)
                    scores = (unit(chosen) * pooled).sum(-1)
                else:
                    scores, pooled = self._without_graph(candidates, pooling)
                tiles.append([scores] if scores_only else [scores, pooled, spread])
            rows.append([torch.cat(each, 1) for each in zip(*tiles, strict=True)])
        joined = [torch.cat(each) for each in zip(*rows, strict=True)]
        return Pairs(*joined * 3) if scores_only else Pairs(*joined)

    def _without_graph(self, candidates: Tensor, videos: tuple[Tensor, ...]) -> list[Tensor]:
        """T-MASS trains on one sampled candidate, and at test time keeps the best of them all."""
        sampled = candidates[:, :, 1:2] if self.training else candidates[:, :, 1:]
        pooled = self.pooling(sampled.flatten(1, 2), videos).view_as(sampled)
        return [(unit(sampled) * pooled).sum(-1).amax(-1), pooled[:, :, 0]]


def _part(number: int, size: int) -> slice:
    return slice(number * size, (number + 1) * size)


def support_texts(texts: Tensor, pairs: Pairs, mean_pooled: Tensor) -> Tensor:
    """Each text moved by its spread toward the video, as all the batch's texts pool it."""
    return unit(texts + unit(mean_pooled[:, None] - texts) * pairs.spread)
