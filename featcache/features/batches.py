"""Columns joined into torch batches, read ahead of the code that uses them."""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch

from featcache.features.columns import Column
from featcache.features.values import Array

T = TypeVar("T")
Batch = dict[str, Any]  # each column under its name, and its mask under `<name>_mask`

_HELD_ON_CPU_BYTES = 2**28
_HELD_SHARE_OF_GPU = 0.25


class Examples(NamedTuple):
    """Positions in a dataset's table: an item each, and one of its captions if any is read."""

    items: Array
    captions: Array

    def take(self, chosen: Array | slice) -> "Examples":
        return Examples(self.items[chosen], self.captions[chosen])

    def of(self, column: Column) -> Array:
        return self.captions if column.feature.spec.per_caption else self.items


class _Held:
    """A column's rows for some examples, padded once and kept on a device."""

    def __init__(self, column: Column, positions: Array, device: torch.device) -> None:
        self._column, self._device = column, device
        self._index = np.zeros(len(column.present), np.int64)
        self._index[positions] = np.arange(len(positions))
        self._tensors = [torch.from_numpy(array).to(device) for array in column.read(positions)]

    def read(self, positions: Array) -> list[torch.Tensor]:
        tensors, index = self._tensors, torch.from_numpy(self._index[positions]).to(self._device)
        if self._column.is_ragged:
            longest = int(self._column.lengths[positions].max(initial=0))
            tensors = [tensor[:, :longest] for tensor in tensors]
        return [tensor.index_select(0, index) for tensor in tensors]


class BatchReader:
    def __init__(self, columns: Mapping[str, Column], device: torch.device) -> None:
        self.columns, self._device = columns, device
        self._held: dict[str, _Held] = {}

    def hold(self, examples: Examples) -> None:
        """Keep the smallest columns on the device, for these examples and no others."""
        room = _HELD_ON_CPU_BYTES
        if self._device.type == "cuda":
            room = int(_HELD_SHARE_OF_GPU * torch.cuda.mem_get_info(self._device)[0])
        numeric = {name: column for name, column in self.columns.items() if not column.is_text}
        positions = {name: np.unique(examples.of(column)) for name, column in numeric.items()}
        sizes = {name: len(positions[name]) * column.row_bytes for name, column in numeric.items()}
        for name in sorted(sizes, key=sizes.__getitem__):
            if (room := room - sizes[name]) >= 0:
                self._held[name] = _Held(numeric[name], positions[name], self._device)

    def read(self, examples: Examples) -> Batch:
        batch: Batch = {}
        for name, column in self.columns.items():
            positions = examples.of(column)
            if name in self._held:
                pair = self._held[name].read(positions)
            else:
                pair = [self._placed(part) for part in column.read(positions)]
            batch[name], batch[f"{name}_mask"] = pair
        return batch

    def _placed(self, part: Any) -> Any:
        if isinstance(part, list):
            return part
        tensor = torch.from_numpy(part)
        if self._device.type != "cuda":
            return tensor.to(self._device)
        return tensor.pin_memory().to(self._device, non_blocking=True)


def read_ahead(
    read: Callable[[T], Batch], requests: Iterable[T], depth: int
) -> Generator[Batch, None, None]:
    """`read` of each request, in order, with a thread up to `depth` of them ahead."""
    if not depth:
        yield from map(read, requests)
        return
    with ThreadPoolExecutor(1, "featcache-loader") as thread:
        coming: deque[Future[Batch]] = deque()
        for request in requests:
            coming.append(thread.submit(read, request))
            if len(coming) > depth:
                yield coming.popleft().result()
        while coming:
            yield coming.popleft().result()
