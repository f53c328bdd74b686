"""The keys and values of several sequences, and attention over them.

One flipped token changes the rest of a description, so a sequence must get the same bits in any
batch, not merely close ones. No sum here depends on how many other sequences there are.
"""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from featcache.backbones.compute import Compute
from featcache.backbones.qwen_files import Config
from featcache.backbones.qwen_text import Attend


class Cache:
    def __init__(
        self, config: Config, compute: Compute, rows: int, capacity: int, together: bool
    ) -> None:
        """`together` attends over all rows in one call, masking their ends, as suits a GPU."""
        heads, width = config["num_key_value_heads"], config["head_dim"]
        shape = config["num_hidden_layers"], 2, rows, heads, capacity, width
        # A CPU attends faster in float32.
        dtype = torch.float32 if compute.device.type == "cpu" else compute.dtype
        make = torch.zeros if together else torch.empty  # a mask does not hide a NaN
        self._held = make(shape, dtype=dtype, device=compute.device)
        self.lengths, self._together = [0] * rows, together

    def copy(self, row: int, source: "Cache", source_row: int = 0) -> None:
        length = self.lengths[row] = source.lengths[source_row]
        self._held[:, :, row, :, :length] = source._held[:, :, source_row, :, :length]

    def extend(self, row: int, count: int) -> Attend:
        """For the next `count` tokens of one sequence."""
        past, end = self.lengths[row], self.lengths[row] + count
        self.lengths[row] = end
        mask = self._held.new_ones(count, end, dtype=torch.bool).tril_(past) if past else None

        def attend(layer: int, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
            held = self._held[layer, :, row, :, :end]
            held[0, :, past:], held[1, :, past:] = key.transpose(0, 1), value.transpose(0, 1)
            keys, values = held.repeat_interleave(query.shape[1] // key.shape[1], 1)[:, None]
            queries = query.to(held.dtype).transpose(0, 1)[None]
            mixed = F.scaled_dot_product_attention(queries, keys, values, mask, is_causal=not past)
            return mixed[0].transpose(0, 1).flatten(1)

        return attend

    def step(self, rows: Sequence[int]) -> Attend:
        """For the next token of each of `rows`; tokens beyond those are padding."""
        device, together = self._held.device, self._together
        at = torch.tensor(rows, device=device)
        places = torch.tensor([self.lengths[row] for row in rows], device=device)
        for row in rows:
            self.lengths[row] += 1
        if together:
            ends = torch.tensor(self.lengths, device=device)[:, None, None, None]
            mask = torch.arange(self._held.shape[-2], device=device) < ends

        def attend(layer: int, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
            keys, values = self._held[layer]
            keys[at, :, places] = key[: len(rows)].to(keys)
            values[at, :, places] = value[: len(rows)].to(keys)
            # The heads that share their keys attend as the tokens of one head would.
            grouped = query.to(keys).unflatten(1, (keys.shape[1], -1))
            if together:
                queries = grouped.new_zeros(len(keys), *grouped.shape[1:])
                queries[at] = grouped[: len(rows)]
                mixed = F.scaled_dot_product_attention(queries, keys, values, mask)[at]
                return F.pad(mixed.flatten(1), (0, 0, 0, len(query) - len(rows)))
            parts = [
                F.scaled_dot_product_attention(
                    one,
                    keys[row : row + 1, :, : self.lengths[row]],
                    values[row : row + 1, :, : self.lengths[row]],
                )
                for row, one in zip(rows, grouped.split(1), strict=True)
            ]
            return torch.cat(parts).flatten(1)

        return attend
