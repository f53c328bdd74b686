"""`data.loader(...)`: shuffled torch batches of several features, with masks."""

from collections import Counter
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch.utils.data import IterableDataset, get_worker_info

from featcache.errors import InputError, unknown
from featcache.features.batches import Batch, BatchReader, Examples, read_ahead
from featcache.features.columns import Column
from featcache.features.outcomes import FAILED, Status
from featcache.features.values import Array

if TYPE_CHECKING:
    from featcache.features.snapshot import Snapshot

_SMALL_BYTES = 2**22


class Loader(IterableDataset[Batch]):
    """Each pass is one epoch, in a new order if it shuffles.

    A batch maps "id" to the items' ids, each of `features` to its values, and `<feature>_mask` to
    what is real in them. `clip/tokens` names another of a feature's arrays. With a feature of
    captions there is one example for each caption. Items that failed are left out.
    """

    def __init__(
        self,
        data: "Snapshot",
        features: str | Iterable[str],
        batch_size: int = 128,
        *,
        shuffle: bool = False,
        seed: int = 0,
        split: str | None = None,
        drop_last: bool = False,
        damaged: bool = False,
        device: str | torch.device = "cpu",
        prefetch: int | None = None,
    ) -> None:
        self._names = [features] if isinstance(features, str) else list(features)
        if not self._names or batch_size < 1 or (prefetch or 0) < 0:
            raise InputError("A loader needs a feature, a batch_size from 1 and a prefetch from 0.")
        self._data, self._damaged, self._device = data, damaged, torch.device(device)
        self._batch_size, self._drop_last, self._prefetch = batch_size, drop_last, prefetch
        self._shuffle, self._seed = shuffle, seed
        self.epoch = 0  # of the next pass
        self.left_out: Counter[str] = Counter()  # examples, by status
        self._examples = self._usable(self._of_split(split))

    def __getstate__(self) -> dict[str, Any]:
        """A worker maps the store for itself."""
        return {name: value for name, value in vars(self).items() if name != "_reader"}

    @cached_property
    def _reader(self) -> BatchReader:
        columns = {}
        for name in self._names:
            feature, _, field = name.partition("/")
            columns[name] = Column(self._data[feature], field or "values", self._damaged)
        return BatchReader(columns, self._device)

    def _of_split(self, split: str | None) -> Examples:
        items, specs = self._data.items, (c.feature.spec for c in self._reader.columns.values())
        owners = items.owners("captions" if any(s.per_caption for s in specs) else "media")
        examples = Examples(owners, np.arange(len(owners)))
        if split is None:
            return examples
        splits = items.column("split").fill_null("").to_numpy(zero_copy_only=False)
        if split.lower() not in splits:
            raise InputError(unknown("split", split, set(splits) - {""}))
        return examples.take((splits == split.lower())[owners])

    def _usable(self, examples: Examples) -> Examples:
        failures = (Status.UNREADABLE,) if self._damaged else FAILED
        for column in self._reader.columns.values():
            rows = column.feature.rows
            if count := rows.where(Status.PENDING)[examples.of(column)].sum():
                raise InputError(
                    f"{count:,} values of {column.feature.name} are not computed yet. "
                    "Run featcache extract on this dataset again."
                )
            for status in (*failures, Status.MISSING):
                if (lost := rows.where(status)[examples.of(column)]).any():
                    self.left_out[status.value] += int(lost.sum())
                    examples = examples.take(~lost)
        return examples

    def __len__(self) -> int:
        whole, rest = divmod(len(self._examples.items), self._batch_size)
        return whole + bool(rest and not self._drop_last)

    def __iter__(self) -> Iterator[Batch]:
        worker, epoch = get_worker_info(), self.epoch
        self.epoch += 1
        order = np.arange(len(self._examples.items))
        if self._shuffle:
            # Workers are copies that may last one epoch, but their base seed is new each time.
            shared = [worker.seed - worker.id] if worker else []
            np.random.default_rng([self._seed, epoch, *shared]).shuffle(order)
        if not epoch and self._device.type != "cpu":  # a CPU reads the mapped files as quickly
            self._reader.hold(self._examples)
        numbers = range(worker.id, len(self), worker.num_workers) if worker else range(len(self))
        size = self._batch_size
        chosen = (order[number * size : (number + 1) * size] for number in numbers)
        return read_ahead(self._read, chosen, 0 if worker else self._depth)

    @property
    def _depth(self) -> int:
        """A small batch of fixed values is copied in less time than a thread needs to pass it."""
        if self._prefetch is not None:
            return self._prefetch
        columns = self._reader.columns.values()
        quick = self._device.type == "cpu" and not any(c.is_ragged or c.is_text for c in columns)
        small = quick and self._batch_size * sum(c.row_bytes for c in columns) < _SMALL_BYTES
        return 0 if small else 2

    def _read(self, chosen: Array) -> Batch:
        examples = self._examples.take(chosen)
        ids = self._data.items.column("id").take(examples.items).to_pylist()
        return {"id": ids, **self._reader.read(examples)}
