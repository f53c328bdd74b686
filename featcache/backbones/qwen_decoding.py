"""Choosing the next token of each sequence."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from torch import Tensor


class Decoding(NamedTuple):
    max_new_tokens: int
    temperature: float = 0.0  # greedy
    top_p: float = 0.9
    top_k: int = 50


def choose(logits: Tensor, decoding: Decoding, randoms: Sequence[np.random.Generator]) -> list[int]:
    """Each row draws from a generator of its own, so its neighbours and its device play no part."""
    if not decoding.temperature:
        return logits.argmax(-1).tolist()
    best, tokens = (part.cpu() for part in logits.topk(min(decoding.top_k, logits.shape[1])))
    chosen = []
    for scores, ids, random in zip(best.double().numpy(), tokens.numpy(), randoms, strict=True):
        order = np.lexsort((ids, -scores))  # bfloat16 has many ties
        totals = np.exp((scores[order] - scores.max()) / decoding.temperature).cumsum()
        kept = totals[: np.searchsorted(totals, decoding.top_p * totals[-1]) + 1]
        chosen.append(int(ids[order[np.searchsorted(kept, random.random() * kept[-1])]]))
    return chosen
