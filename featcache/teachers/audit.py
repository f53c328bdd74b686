"""Checking a reduced precision against float32 on the items of a run."""

import logging
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from featcache.backbones.compute import Compute
from featcache.features.outcomes import Outcome
from featcache.features.values import Array, Fields, unit_length
from featcache.teachers.base import Runner, Splitter

# At first two batches' worth of units, within these bounds; then a few of every thousand.
_FIRST_UNITS, _EVERY_UNITS, _LATER_UNITS = (4, 24), 1000, 4

_log = logging.getLogger("featcache")


def worst_error(values: Array, reference: Array) -> float:
    """One minus the lowest cosine between matching rows."""
    if values.shape != reference.shape or not np.isfinite(values).all():
        return 2.0
    return float(1 - (unit_length(values) * unit_length(reference)).sum(-1).min(initial=1))


def _float_arrays(outputs: Sequence[Any]) -> Iterator[Array]:
    for output in outputs:
        for part in output.values() if isinstance(output, dict) else [output]:
            if isinstance(part, np.ndarray) and part.dtype.kind == "f":
                yield part


class AuditedRunner(Runner):
    """Compares the first real units, and a sample of the rest, with float32; a miss falls back."""

    def __init__(
        self,
        name: str,
        runner: Runner,
        load: Callable[[Compute], Runner],
        compute: Compute,
        allowed_error: float,
    ) -> None:
        self._name, self._runner, self._allowed_error = name, runner, allowed_error
        self._load, self._compute = load, compute
        self._lock = threading.Lock()
        self._owed = runner.audited_units or int(np.clip(2 * runner.batch_size, *_FIRST_UNITS))
        self._since_audit = 0
        self.fell_back = False
        self.batch_size, self.one_lane = runner.batch_size, runner.one_lane

    def splitter(self) -> Splitter:
        return self._runner.splitter()

    def combine(self, outputs: list[Any], notes: list[Any]) -> Fields | Outcome:
        return self._runner.combine(outputs, notes)

    def encode(self, batch: Sequence[Any]) -> Sequence[Any]:
        if not self.fell_back:
            outputs = self._runner.encode(batch)
            # Another lane's audit may have failed meanwhile.
            if self._passes(batch, outputs) and not self.fell_back:
                return outputs
            with self._lock:
                if not self.fell_back:
                    self._runner, self.fell_back = self._load(self._compute.exact), True
                    _log.warning(
                        "%s: reduced precision missed its class; using float32.", self._name
                    )
        return self._runner.encode(batch)

    def _passes(self, batch: Sequence[Any], outputs: Sequence[Any]) -> bool:
        if not all(np.isfinite(array).all() for array in _float_arrays(outputs)):
            return False
        with self._lock:
            self._since_audit += len(batch)
            count = self._owed or _LATER_UNITS * (self._since_audit >= _EVERY_UNITS)
            if not count:
                return True
            self._since_audit = 0
        chosen = np.unique(np.linspace(0, len(batch) - 1, count).astype(int)).tolist()
        sample = [outputs[index] for index in chosen]
        # Loaded anew each time, so that its mapped weights leave memory again.
        reference = self._load(self._compute.reference).replay([batch[i] for i in chosen], sample)
        pairs = zip(_float_arrays(sample), _float_arrays(reference), strict=True)
        if any(worst_error(*pair) > self._allowed_error for pair in pairs):
            return False
        with self._lock:
            self._owed = max(0, self._owed - len(chosen))
        return True
