"""What this machine can do at best: matrix products, reading memory, and writing to its disk."""

import functools
import os
import timeit

import numpy as np

from benchmarks import harness

CORES = len(os.sched_getaffinity(0))


@functools.cache
def matrix_flops() -> float:
    """A second, on all cores, in the type that the default precision uses."""
    import torch

    from featcache.backbones.compute import Compute
    from featcache.backbones.layers import Linear

    compute = Compute(torch.device("cpu")).fastest
    x, layer = (
        torch.randn(2400, 768).to(compute.dtype),
        Linear(torch.randn(3072, 768), None, compute),
    )
    return 2 * x.numel() * 3072 / min(timeit.repeat(lambda: layer(x), number=1, repeat=40))


@functools.cache
def read_rate() -> float:
    """Bytes a second, by one core from memory."""
    values = np.ones(2**26, np.uint64)
    return values.nbytes / min(timeit.repeat(values.max, number=1, repeat=3))


@functools.cache
def write_rate() -> float:
    """Bytes a second, flushed to the disk."""
    block = os.urandom(2**24)

    def write() -> None:
        with harness.scratch() as folder, (folder / "file").open("wb", buffering=0) as file:
            for _ in range(32):
                file.write(block)
            os.fsync(file.fileno())

    return 32 * len(block) / min(timeit.repeat(write, number=1, repeat=2))
