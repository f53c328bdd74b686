"""SAVE's two kinds of block: the audio resampler's, and the gated fusion's."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from featcache.backbones.trainable import Attention, Block, Mlp
from featcache.methods.model import masked_mean

EPS = 1e-12


def standardised(tokens: Tensor) -> Tensor:
    """A layer norm without gain or bias, which all the resampler's blocks share."""
    return F.layer_norm(tokens, tokens.shape[-1:], eps=EPS)


class _CrossBlock(Block):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__(width, heads, EPS)
        self.ln_3, self.cross = nn.LayerNorm(width, EPS), Attention(width, heads)


class ResamplerBlock(_CrossBlock):
    def update(self, x: Tensor, audio: Tensor, mask: Tensor | None = None) -> Tensor:
        """`audio` is already `standardised`."""
        x = x + self.attn(self.ln_1(x))
        return self.feed_forward(x + self.read(self.ln_3(x), audio, mask))

    def read(self, x: Tensor, audio: Tensor, mask: Tensor | None = None) -> Tensor:
        """Attention from `x` to ln_3 of the audio, without projecting its 1,213 tokens.

        The few queries are carried back through the key projection and the norm's gain, and the
        attended mean is carried forward through the norm and the value projection. The key's and
        the norm's biases add one number to a whole row of logits, which softmax removes.
        """
        heads, (videos, count, width) = self.cross.heads, x.shape
        to_query, to_key, to_value = self.cross.in_proj_weight.view(3, heads, -1, width)
        query_bias, _, value_bias = self.cross.in_proj_bias.chunk(3)
        queries = F.linear(x, to_query.flatten(0, 1), query_bias).view(videos, count, heads, -1)
        back = to_key * (self.ln_3.weight * (width // heads) ** -0.5)
        logits = torch.einsum("bqhe,hed->bhqd", queries, back).flatten(1, 2) @ audio.mT
        if mask is not None:
            logits = logits.masked_fill(~mask[:, None], -torch.inf)
        means = (logits.softmax(-1) @ audio).view(videos, heads, count, width)
        values = torch.einsum("bhqd,hed->bqhe", means * self.ln_3.weight + self.ln_3.bias, to_value)
        out: Tensor = self.cross.out_proj(values.flatten(2) + value_bias)
        return out


class Resampler(nn.Module):
    """Any number of audio tokens to a few."""

    def __init__(self, audio_width: int, width: int, heads: int, queries: int, layers: int) -> None:
        super().__init__()
        self.project = nn.Linear(audio_width, width, bias=False)
        self.queries = nn.Parameter(nn.init.orthogonal_(torch.empty(queries, width)))
        self.positions = nn.Parameter(0.02 * torch.randn(queries, width))
        self.blocks = nn.ModuleList(ResamplerBlock(width, heads) for _ in range(layers))

    def forward(self, tokens: Tensor, mask: Tensor | None) -> Tensor:
        projected = self.project(tokens)
        audio = standardised(projected).to(projected.dtype)
        x = (self.queries + self.positions).expand(len(tokens), -1, -1)
        for block in self.blocks:
            assert isinstance(block, ResamplerBlock)
            x = block.update(x, audio, mask)
        return x


class GatedBlock(_CrossBlock):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__(width, heads)
        self.ln_4, self.cross_mlp = nn.LayerNorm(width, EPS), Mlp(width, 4 * width, width, False)
        self.attention_gate = Mlp(2 * width, width // 2, 1, bias=False)
        self.mlp_gate = Mlp(2 * width, width // 2, 1, bias=False)

    def gates(self, x: Tensor, mask: Tensor, memory: Tensor, heard: Tensor) -> list[Tensor]:
        """One number for each video, for the cross-attention and for the layer after it."""
        both = torch.cat([masked_mean(x, mask), masked_mean(memory, heard)], -1)[:, None]
        return [gate(both).tanh() for gate in (self.attention_gate, self.mlp_gate)]

    def update(self, x: Tensor, mask: Tensor, memory: Tensor, heard: Tensor) -> Tensor:
        """`mask` and `heard` are true for the frames and for the rows of `memory` that count."""
        attention_gate, mlp_gate = self.gates(x, mask, memory, heard)
        x = x + attention_gate * self.cross(self.ln_3(x), memory, heard)
        x = x + mlp_gate * self.cross_mlp(self.ln_4(x))
        return self.forward(x, mask)


class Fusion(nn.Module):
    def __init__(self, width: int, heads: int, layers: int) -> None:
        super().__init__()
        self.blocks = nn.ModuleList(GatedBlock(width, heads) for _ in range(layers))

    def forward(self, x: Tensor, mask: Tensor, memory: Tensor, heard: Tensor) -> Tensor:
        for block in self.blocks:
            assert isinstance(block, GatedBlock)
            x = block.update(x, mask, memory, heard)
        return x
