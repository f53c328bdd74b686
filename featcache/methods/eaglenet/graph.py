"""EagleNet's graph over a pair's text candidates and frames, which weighs the candidates.

The paper's masked attention over all nodes is computed relation by relation. What depends on
the video alone is computed once for it, and of the second layer only the logits that are read.
Tensors are laid out (heads, videos, texts, nodes, width), so no product needs a copy.
"""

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

    def messages(self, nodes: Tensor) -> Tensor:
        """(..., width) to (heads, ..., head width)."""
        flat = nodes.flatten(0, -2).expand(len(self.weight), -1, -1)
        return torch.bmm(flat, self.weight.mT).unflatten(1, nodes.shape[:-1])

    def sides(self, messages: Tensor) -> tuple[Tensor, ...]:
        """Each node's part of a logit: when it attends, and when it is attended to."""
        return (messages @ torch.stack([self.left, self.right], 1)).unbind(-1)


def _logits(left: Tensor, right: Tensor) -> Tensor:
    return F.leaky_relu(left[..., :, None] + right[..., None, :], _SLOPE)


class Graph(nn.Module):
    """A plain graph has one relation over all nodes, and no weight for a node's own state."""

    def __init__(self, width: int, heads: int, head_width: int, relational: bool) -> None:
        super().__init__()
        names = ("tt", "ff", "tf") if relational else ("all",)
        self.relations = nn.ModuleDict({n: Relation(width, heads, head_width) for n in names})
        self.own = nn.Linear(width, head_width, bias=False) if relational else None
        self.second = Relation(heads * head_width, heads, width)

    def _relation(self, name: str) -> Relation:
        relation = self.relations[name if self.own else "all"]
        assert isinstance(relation, Relation)
        return relation

    def for_videos(self, frames: Tensor, mask: Tensor) -> tuple[Tensor, ...]:
        """All that the pairs of these videos (videos, frames, width) share."""
        messages = self._relation("tf").messages(frames)
        hidden = torch.zeros_like(mask, dtype=messages.dtype).masked_fill_(~mask, -torch.inf)
        left, right = self._relation("tf").sides(messages)
        base = messages
        if self.own:
            among = self._relation("ff").messages(frames)
            logits = _logits(*self._relation("ff").sides(among)) + hidden[:, None]
            base = self.own(frames) + logits.softmax(-1) @ among
        shares = (mask / mask.sum(1, keepdim=True, dtype=frames.dtype)).to(messages.dtype)
        by_video = (each.transpose(0, 1) for each in (messages, left, right + hidden, base))
        return (*by_video, shares)

    def readers(self) -> Tensor:
        """The second layer's two logit vectors, carried back through its projection."""
        second = self.second
        back = torch.einsum("se,hed->sdh", torch.stack([second.left, second.right]), second.weight)
        return back.unflatten(1, (len(second.weight), -1))

    def forward(self, texts: Tensor, videos: tuple[Tensor, ...], readers: Tensor) -> Tensor:
        """Weights (videos, texts, candidates) for candidates (videos, texts, candidates, width)."""
        messages, left, right, base = (each.transpose(0, 1)[:, :, None] for each in videos[:4])
        texts = texts.to(messages.dtype)
        to_frames = self._relation("tf").messages(texts)
        text_left, text_right = self._relation("tf").sides(to_frames)
        if self.own:
            among = self._relation("tt").messages(texts)
            new_texts = _logits(*self._relation("tt").sides(among)).softmax(-1) @ among
            from_frames = _logits(text_left, right).softmax(-1).flatten(2, 3) @ messages[:, :, 0]
            new_texts = new_texts.add_(from_frames.view_as(new_texts)).add_(self.own(texts))
            new_frames = (_logits(left, text_right).softmax(-1) @ to_frames).add_(base)
        else:
            pairs = ((left, text_left), (right, text_right), (messages, to_frames))
            joined = [torch.cat([a.expand(*b.shape[:3], *a.shape[3:]), b], 3) for a, b in pairs]
            nodes = _logits(joined[0], joined[1]).softmax(-1) @ joined[2]
            new_frames, new_texts = nodes.split([left.shape[3], texts.shape[2]], 3)
        second = [self._read(*each) for each in zip((new_frames, new_texts), readers, strict=True)]
        logits = _logits(second[0].mT, second[1].mT).mean(2)  # (videos, texts, frames, candidates)
        return (logits * videos[4][:, None, :, None]).sum(2).softmax(-1, dtype=readers.dtype)

    def _read(self, nodes: Tensor, reader: Tensor) -> Tensor:
        nodes = nodes.relu() * half_kept(nodes) if self.training else nodes.relu()
        return torch.bmm(nodes.flatten(1, 3), reader).sum(0).unflatten(0, nodes.shape[1:4])
