"""Lanes: the threads that run batches through the models."""

import contextlib
import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from featcache.backbones.compute import out_of_memory
from featcache.teachers.base import Runner

_MAX_CPU_LANES = 8


@dataclass(frozen=True)
class Lanes:
    """On a CPU each lane has its own cores, which beats all cores meeting after every product
    while decoders compete for them. On a GPU, one lane copies while the other computes."""

    device: torch.device
    count: int

    @classmethod
    def on(cls, device: torch.device, one_lane: bool = False) -> "Lanes":
        if one_lane:
            return cls(device, 1)
        cores = torch.get_num_threads()
        even = max(
            n for n in range(1, _MAX_CPU_LANES + 1) if n <= cores and cores % n <= cores // 8
        )
        return cls(device, even if device.type == "cpu" else 2)

    @property
    def queue_bytes(self) -> int:
        """A GPU's frames wait at full size."""
        return max(2, self.count) * (2**26 if self.device.type == "cpu" else 2**30)

    @contextlib.contextmanager
    def sharing_threads(self) -> Iterator[None]:
        """Threads started inside get a lane's share of the cores."""
        threads = torch.get_num_threads()
        torch.set_num_threads(threads // self.count if self.device.type == "cpu" else 1)
        try:
            yield
        finally:
            torch.set_num_threads(threads)

    @contextlib.contextmanager
    def lane(self) -> Iterator[None]:
        stream = torch.cuda.Stream(self.device) if self.device.type == "cuda" else None
        with (
            torch.inference_mode(),
            torch.cuda.stream(stream) if stream else contextlib.nullcontext(),
        ):
            yield


class MemoryGuard:
    """When memory runs out, lanes first take turns; only then is a runner's batch size halved."""

    def __init__(self, lanes: int) -> None:
        self._lanes, self._turns, self._lock = lanes, threading.Semaphore(lanes), threading.Lock()

    def encode(self, runner: Runner, batch: Sequence[Any]) -> list[Any]:
        outputs: list[Any] = []
        while len(outputs) < len(batch):
            with self._turns:
                part, alone = batch[len(outputs) :][: runner.batch_size], self._lanes == 1
                with contextlib.suppress(torch.OutOfMemoryError, MemoryError):
                    outputs += runner.encode(part)
                    continue
                if alone and len(part) == 1:
                    raise out_of_memory("even for a batch of one")
                if alone:
                    runner.batch_size = len(part) // 2
            with self._lock:
                while self._lanes > 1:
                    self._turns.acquire()
                    self._lanes -= 1
            torch.cuda.empty_cache()
        return outputs
