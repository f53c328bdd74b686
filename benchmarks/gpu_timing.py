"""What the parts of the GPU benchmark share."""

import time

import torch

from benchmarks import harness


def timed(work, device: torch.device) -> float:
    started = time.perf_counter()
    work()
    if device.type == "cuda":
        torch.cuda.synchronize()
    return time.perf_counter() - started


def half_precision(device: torch.device) -> torch.dtype:
    return torch.float16 if device.type == "cuda" else torch.bfloat16


def report(work: str, baseline: float, ours: float) -> None:
    harness.row(work, harness.duration(baseline), harness.duration(ours), f"{baseline / ours:.2f}x")
