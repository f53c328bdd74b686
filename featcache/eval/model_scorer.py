"""A model as a scorer. Evaluation is in float32, so that no figure depends on a device's types."""

from typing import Any

import numpy as np
import torch

from featcache.features.batches import read_ahead
from featcache.features.values import Array
from featcache.methods.feed import Feed
from featcache.methods.model import Model

_TEXTS_AT_ONCE, _ITEMS_AT_ONCE = 512, 32


class ModelScorer:
    def __init__(self, model: Model[Any], feed: Feed, device: torch.device) -> None:
        self._model, self._feed, self._device = model.eval(), feed, device
        self.at_once = model.scores_at_once

    @torch.no_grad()
    def texts(self, captions: Array, role: str) -> Array:
        number = self._feed.roles.index(role)
        parts = np.split(captions, range(_TEXTS_AT_ONCE, len(captions), _TEXTS_AT_ONCE))
        batches = read_ahead(lambda at: self._feed.texts(at, np.full(len(at), number)), parts, 1)
        return torch.cat([self._model.encode_texts(batch).cpu() for batch in batches]).numpy()

    @torch.no_grad()
    def items(self, positions: Array) -> dict[str, Any]:
        parts = np.split(positions, range(_ITEMS_AT_ONCE, len(positions), _ITEMS_AT_ONCE))
        encoded = [self._model.encode_items(b) for b in read_ahead(self._feed.items, parts, 1)]
        return {name: torch.cat([part[name] for part in encoded]) for name in encoded[0]}

    @torch.no_grad()
    def score(self, texts: Array, items: dict[str, Any]) -> Array:
        return self._model.score(torch.from_numpy(texts).to(self._device), items).cpu().numpy()
