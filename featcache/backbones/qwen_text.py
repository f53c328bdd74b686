"""The language model: Qwen3's decoder, and so Llama's, which lacks the norms of its heads."""

from collections.abc import Callable, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from featcache.backbones.compute import Compute
from featcache.backbones.layers import Linear, constant
from featcache.backbones.qwen_files import Config
from featcache.backbones.weights import Weights

# From a layer's number and its (tokens, heads, head width) queries, keys and values, to
# (tokens, width). It alone knows which tokens belong together.
Attend = Callable[[int, Tensor, Tensor, Tensor], Tensor]


class Rotation:
    """Rotary positions, from the angle of each pair of channels."""

    def __init__(self, angles: Tensor) -> None:
        cos, sin = angles.cos()[:, None], angles.sin()[:, None]
        self._cos, self._sin = torch.cat([cos, cos], -1), torch.cat([-sin, sin], -1)

    def __call__(self, x: Tensor) -> Tensor:
        """(..., tokens, heads, head width), to float32."""
        x = x.float()
        return (x * self._cos).add_(x.roll(x.shape[-1] // 2, -1).mul_(self._sin))


def frequencies(theta: float, count: int, device: torch.device) -> Tensor:
    spaced: Tensor = 1.0 / theta ** (torch.arange(count, dtype=torch.float32) / count)
    return spaced.to(device)


class _RmsNorm:
    def __init__(self, weights: Weights, config: Config, compute: Compute) -> None:
        self._weight, self._eps = constant(weights["weight"], compute), config["rms_norm_eps"]

    def __call__(self, x: Tensor) -> Tensor:
        return F.rms_norm(x.float(), self._weight.shape, self._weight, self._eps)


class _Layer:
    def __init__(self, weights: Weights, config: Config, compute: Compute, qwen: bool) -> None:
        self._head_width, self._dtype = config["head_dim"], compute.dtype
        names = ["input_layernorm", "post_attention_layernorm"]
        names += ["self_attn.q_norm", "self_attn.k_norm"] * qwen
        self._attention_norm, self._mlp_norm, *self._head_norms = (
            _RmsNorm(weights.under(name), config, compute) for name in names
        )
        *self._qkv, self._out = (
            Linear(weights[f"self_attn.{name}_proj.weight"], None, compute) for name in "qkvo"
        )
        self._gate = Linear(weights["mlp.gate_proj.weight"], None, compute, "swish")
        self._up, self._down = (
            Linear(weights[f"mlp.{name}_proj.weight"], None, compute) for name in ("up", "down")
        )

    def __call__(self, x: Tensor, rotate: Rotation, attend: Attend, number: int) -> None:
        normed = self._attention_norm(x).to(self._dtype)
        query, key, value = (part(normed).view(len(x), -1, self._head_width) for part in self._qkv)
        if self._head_norms:
            query, key = self._head_norms[0](query), self._head_norms[1](key)
        x += self._out(attend(number, rotate(query), rotate(key), value))
        normed = self._mlp_norm(x).to(self._dtype)
        x += self._down(self._gate(normed).mul_(self._up(normed)))


class Decoder:
    def __init__(self, weights: Weights, config: Config, compute: Compute) -> None:
        text, qwen = config["text"], config["family"] == "qwen3_vl"
        model = weights.under("model.language_model" if qwen else "model.text_model")
        table = model["embed_tokens.weight"]
        self._device = compute.device
        self._table = table.to(compute.device, copy=True) if compute.resident else table
        self._layers = [
            _Layer(model.under(f"layers.{number}"), text, compute, qwen)
            for number in range(text["num_hidden_layers"])
        ]
        self._norm = _RmsNorm(model.under("norm"), text, compute)
        self.logits = Linear(table if config["tied"] else weights["lm_head.weight"], None, compute)
        self._frequencies = frequencies(config["rope_theta"], text["head_dim"] // 2, self._device)
        # Frequencies take turns to follow a token's time, row and column.
        self._axes = torch.zeros_like(self._frequencies, dtype=torch.long)
        for axis, count in list(enumerate(config.get("rope_sections", ())))[1:]:
            self._axes[axis : 3 * count : 3] = axis

    def embed(self, ids: Sequence[int]) -> Tensor:
        rows = self._table[torch.tensor(ids, device=self._table.device)]
        return rows.to(self._device, torch.float32)

    def __call__(
        self, x: Tensor, positions: Tensor, attend: Attend, added: Sequence[Tensor] = ()
    ) -> Tensor:
        """float32 (tokens, width) after the final norm; `x` is overwritten.

        `positions` is (tokens, 3), or (tokens,) for text. `added` follows each of the first layers.
        """
        positions = positions.to(self._device)
        places = positions[:, self._axes] if positions.ndim == 2 else positions[:, None]
        rotate = Rotation(places * self._frequencies)
        for number, layer in enumerate(self._layers):
            layer(x, rotate, attend, number)
            if number < len(added):
                x += added[number]
        return self._norm(x)
