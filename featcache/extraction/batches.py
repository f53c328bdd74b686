"""The queue between decoding and inference: bounded in bytes, and batching across items."""

import math
import threading
import time
from collections import deque
from collections.abc import Mapping
from typing import Generic, NamedTuple, TypeVar

T = TypeVar("T")

_MAX_WAIT_SECONDS = 10  # for a batch to fill, so that a rare kind of unit is not held for ever
_OVERHEAD_BYTES = 2048


class StoppedError(Exception):
    """The run is over; this thread should end."""


class Batch(NamedTuple, Generic[T]):
    key: str
    entries: list[T]
    size_bytes: int


class BatchQueue(Generic[T]):
    """Entries count against the limit until `release`, so a slow writer holds back decoding too."""

    def __init__(self, batch_sizes: Mapping[str, int], limit_bytes: int, takers: int) -> None:
        self.batch_sizes = dict(batch_sizes)
        self._waiting: dict[str, deque[tuple[T, int, float]]] = {
            key: deque() for key in batch_sizes
        }
        self._limit_bytes, self._takers = limit_bytes, takers
        self._held_bytes = self._blocked = 0
        self._closed = self._stopped = False
        lock = threading.Lock()
        self._room, self._ready = threading.Condition(lock), threading.Condition(lock)

    def put(self, key: str, entry: T, size_bytes: int) -> None:
        with self._room:
            while self._held_bytes >= self._limit_bytes and not self._stopped:
                self._blocked += 1
                self._ready.notify_all()
                self._room.wait()
                self._blocked -= 1
            self.check_running()
            self._held_bytes += size_bytes + _OVERHEAD_BYTES
            self._waiting[key].append((entry, size_bytes + _OVERHEAD_BYTES, time.monotonic()))
            if len(self._waiting[key]) >= self.batch_sizes[key]:
                self._ready.notify()

    def take(self) -> Batch[T]:
        with self._ready:
            while (key := self._due()) is None:
                self._ready.wait(1)
            waiting = self._waiting[key]
            count = min(len(waiting), self.batch_sizes[key])
            if self._closed:  # share the last entries, so that all takers end together
                count = min(count, math.ceil(len(waiting) / self._takers))
            taken = [waiting.popleft() for _ in range(count)]
        return Batch(key, [entry for entry, _, _ in taken], sum(size for _, size, _ in taken))

    def _due(self) -> str | None:
        self.check_running()
        oldest = {key: waiting[0][2] for key, waiting in self._waiting.items() if waiting}
        due = [
            key
            for key, since in oldest.items()
            if len(self._waiting[key]) >= self.batch_sizes[key]
            or time.monotonic() - since > _MAX_WAIT_SECONDS
        ]
        nothing_more_fits = self._closed or (
            self._blocked and self._held_bytes >= self._limit_bytes
        )
        return min(
            due or (oldest if nothing_more_fits else ()), key=oldest.__getitem__, default=None
        )

    def release(self, batch: Batch[T]) -> None:
        with self._room:
            self._held_bytes -= batch.size_bytes
            self._room.notify_all()

    def close(self) -> None:
        """Nothing more will be put."""
        with self._ready:
            self._closed = True
            self._ready.notify_all()

    def stop(self) -> None:
        with self._ready:
            self._stopped = True
            self._ready.notify_all()
            self._room.notify_all()

    def check_running(self) -> None:
        if self._stopped:
            raise StoppedError
