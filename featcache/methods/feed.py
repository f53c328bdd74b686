"""Reading a model's batches: their texts, their items, or both."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from featcache.features.batches import Batch, BatchReader, Examples
from featcache.features.snapshot import Snapshot
from featcache.features.values import Array
from featcache.methods.model import Model, Sample

_SAMPLE_ITEMS, _SAMPLE_TEXTS = 128, 2048


class Feed:
    """An example is a row of three numbers: an item, a caption, and one of the text roles."""

    def __init__(self, model: Model[Any], data: Snapshot, device: torch.device) -> None:
        self._model, self.roles, columns = model, model.settings.text_roles, model.columns(data)
        self._written = {name: each for name, each in columns.items() if each.is_text}
        self._texts, self._items = (
            BatchReader(
                {
                    name: column
                    for name, column in columns.items()
                    if not column.is_text and column.feature.spec.per_caption == per_caption
                },
                device,
            )
            for per_caption in (True, False)
        )

    def hold(self, examples: Array) -> None:
        for reader in (self._texts, self._items):
            reader.hold(Examples(examples[:, 0], examples[:, 1]))

    def written(self, captions: Array, role: str) -> Iterator[str]:
        for first in range(0, len(captions), 4096):
            yield from self._written[role].read(captions[first : first + 4096])[0]

    def texts(self, captions: Array, roles: Array) -> Batch:
        batch = self._texts.read(Examples(captions, captions))
        if self._written:
            written = np.empty(len(captions), object)
            for number in np.unique(roles).tolist():
                at = roles == number
                written[at] = list(self.written(captions[at], self.roles[number]))
            batch["written"] = written.tolist()
        return self._model.prepare(batch)

    def items(self, positions: Array) -> Batch:
        return self._items.read(Examples(positions, positions))

    def sample(self, examples: Array, seed: int) -> Sample:
        shuffled = np.random.default_rng(seed).permutation(examples)
        firsts = np.sort(np.unique(shuffled[:, 0], return_index=True)[1])[:_SAMPLE_ITEMS]
        return Sample(
            self.examples(shuffled[firsts]),
            lambda: self.texts(*shuffled[:_SAMPLE_TEXTS, 1:].T),
            lambda role: self.written(examples[examples[:, 2] == self.roles.index(role), 1], role),
        )

    def examples(self, examples: Array) -> Batch:
        return self.items(examples[:, 0]) | self.texts(examples[:, 1], examples[:, 2])
