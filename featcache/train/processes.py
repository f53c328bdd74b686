"""Training in several processes, on torch.distributed: ours on one machine, or torchrun's."""

import contextlib
import os
import socket
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

from featcache.backbones.compute import choose_device
from featcache.children import start_child, stop_child
from featcache.errors import FeatcacheError, InputError

T = TypeVar("T")

_LONGEST_WAIT = timedelta(hours=6)  # the others wait while the first validates
_MEETING = "FEATCACHE_MEETING"


class _Gather(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, rows: Tensor) -> Tensor:
        parts = [torch.empty_like(rows) for _ in range(dist.get_world_size())]
        dist.all_gather(parts, rows)
        return torch.cat(parts)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> Tensor:
        total = gradient.clone(memory_format=torch.contiguous_format)
        dist.all_reduce(total)
        return total.chunk(dist.get_world_size())[dist.get_rank()]


@dataclass(frozen=True)
class Group:
    device: torch.device
    rank: int = 0
    size: int = 1

    def gather(self, rows: Tensor) -> Tensor:
        gathered: Tensor = _Gather.apply(rows.contiguous()) if self.size > 1 else rows
        return gathered

    def from_first(self, value: T) -> T:
        box = [value]
        if self.size > 1:
            dist.broadcast_object_list(box)
        return box[0]


def is_member() -> bool:
    """Whether a launcher started this process as one of several."""
    return "LOCAL_RANK" in os.environ and int(os.environ.get("WORLD_SIZE", 1)) > 1


@contextlib.contextmanager
def joined(device_name: str) -> Iterator[Group]:
    device = choose_device(device_name)
    if not is_member():
        yield Group(device)
        return
    if device.type == "cuda":
        torch.cuda.set_device(device := torch.device("cuda", int(os.environ["LOCAL_RANK"])))
    group = Group(device, int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"]))
    backend, meeting = "nccl" if device.type == "cuda" else "gloo", os.environ.get(_MEETING)
    dist.init_process_group(backend, meeting, _LONGEST_WAIT, group.size, group.rank)
    try:
        yield group
    finally:
        dist.destroy_process_group()


def check_count(count: int, device_name: str) -> None:
    on_gpus = choose_device(device_name).type == "cuda"
    most = torch.cuda.device_count() if on_gpus else max(2, os.cpu_count() or 1)
    if not 1 <= count <= most:
        raise InputError(f"processes is {count}, but this machine can run from 1 to {most}.")


def run_members(count: int, *arguments: str) -> None:
    """They meet through a private file and talk on loopback. None outlives this process."""
    with (
        tempfile.TemporaryDirectory(prefix="featcache-") as folder,
        contextlib.ExitStack() as stack,
    ):
        loopback, message = socket.if_indextoname(1), Path(folder, "error")
        shared = {
            _MEETING: Path(folder, "meeting").as_uri(),
            "WORLD_SIZE": str(count),
            "GLOO_SOCKET_IFNAME": loopback,
            "NCCL_SOCKET_IFNAME": loopback,
            "TORCH_CPP_LOG_LEVEL": os.environ.get("TORCH_CPP_LOG_LEVEL", "ERROR"),
            "OMP_NUM_THREADS": str(max(1, torch.get_num_threads() // count)),
        }
        members = []
        for rank in map(str, range(count)):
            own = shared | {"RANK": rank, "LOCAL_RANK": rank}
            members.append(
                start_child("featcache.train.member", str(message), *arguments, environment=own)
            )
            stack.callback(stop_child, members[-1])
        while set(statuses := [member.poll() for member in members]) != {0}:
            if status := next(filter(None, statuses), None):
                cause = f"A training process ended with status {status}. Run again to resume."
                raise FeatcacheError(message.read_text() if message.exists() else cause)
            time.sleep(0.05)
