"""One optimiser step, in any number of processes, which depends on its number and on no history."""

import contextlib
import os
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.parallel import DistributedDataParallel

from featcache.backbones.compute import Compute
from featcache.features.batches import Batch
from featcache.methods.model import Model, Step, Tensors
from featcache.train.processes import Group

_MAX_GRADIENT_NORM = 1.0


def seed_from(*numbers: int) -> int:
    return int(np.random.SeedSequence(numbers).generate_state(1)[0])


@contextlib.contextmanager
def repeatable(device: torch.device) -> Iterator[None]:
    """Deterministic kernels, with the caller's random state put back afterwards."""
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    filling: Any = torch.utils.deterministic
    was = torch.get_deterministic_debug_mode(), filling.fill_uninitialized_memory
    torch.set_deterministic_debug_mode("warn")
    filling.fill_uninitialized_memory = False
    try:
        with torch.random.fork_rng([device] if device.type == "cuda" else []):
            yield
    finally:
        torch.set_deterministic_debug_mode(was[0])
        filling.fill_uninitialized_memory = was[1]


class Stepper:
    def __init__(self, model: Model[Any], group: Group, steps: int) -> None:
        self._model, self._group, self._steps = model, group, steps
        self.optimiser = model.optimiser()
        self._rates = [each["lr"] for each in self.optimiser.param_groups]
        self._parameters = [p for each in self.optimiser.param_groups for p in each["params"]]
        fastest = Compute(group.device).fastest.dtype
        if group.device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False):
            fastest = torch.bfloat16
        self._dtype = fastest if model.settings.mixed_precision else torch.float32
        self.scaler = torch.GradScaler(group.device.type, enabled=self._dtype == torch.float16)
        self._wrapped: torch.nn.Module = model
        if group.size > 1:
            # A batch in which no clip has sound leaves the resampler unused.
            self._wrapped = DistributedDataParallel(model, find_unused_parameters=True)

    def step(self, number: int, batches: Sequence[Batch]) -> Tensors:
        """Each batch holds this process's examples, and the whole batch's "duplicates"."""
        group, seed, device = self._group, self._model.settings.seed, self._group.device
        torch.manual_seed(seed_from(seed, number, 1 + group.rank))
        generator = torch.Generator(device).manual_seed(seed_from(seed, number, 0))
        factor, reduced = self._model.rate_factor(number, self._steps), self._dtype != torch.float32
        for each, rate in zip(self.optimiser.param_groups, self._rates, strict=True):
            each["lr"] = rate * factor
        figures: Tensors = {}
        for batch in batches:
            first_row = group.rank * len(batch["duplicates"]) // group.size
            with (
                torch.autocast(device.type, self._dtype if reduced else None, enabled=reduced),
                # On a CPU, the fused kernel's backward pass takes a quarter of a bfloat16 step.
                sdpa_kernel(SDPBackend.MATH) if device.type == "cpu" else contextlib.nullcontext(),
            ):
                terms = self._wrapped(
                    batch, Step(first_row, group.gather, batch["duplicates"], generator)
                )
            terms = {"loss": sum(terms.values()), **terms}
            self.scaler.scale(terms["loss"] / len(batches)).backward()
            figures = {n: figures.get(n, 0) + x.detach() / len(batches) for n, x in terms.items()}
        self.scaler.unscale_(self.optimiser)
        norm = torch.nn.utils.clip_grad_norm_(self._parameters, _MAX_GRADIENT_NORM, foreach=True)
        self.scaler.step(self.optimiser)
        self.scaler.update()
        self.optimiser.zero_grad()
        return figures | ({} if self.scaler.is_enabled() else {"gradient_norm": norm})
