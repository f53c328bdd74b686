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
        finer: Sequence[Compute] = (),
    ) -> None:
        """The `finer` paths are tried in turn, and then float32."""
        self._name, self._runner, self._allowed_error = name, runner, allowed_error
        self._load, self._compute = load, compute
        self._lock = threading.Lock()
        usual = int(np.clip(2 * runner.batch_size, *_FIRST_UNITS))
        self._owed = self._first_units = runner.audited_units or usual
        self._since_audit, self._finer = 0, [*finer, compute.exact]
        self.batch_size, self.one_lane = runner.batch_size, runner.one_lane

    def splitter(self) -> Splitter:
        return self._runner.splitter()

    def combine(self, outputs: list[Any], notes: list[Any]) -> Fields | Outcome:
        return self._runner.combine(outputs, notes)

    def encode(self, batch: Sequence[Any]) -> Sequence[Any]:
        while self._finer:
            outputs = (runner := self._runner).encode(batch)
            # Another lane's audit may have failed meanwhile.
            if self._passes(batch, outputs) and runner is self._runner:
                return outputs
            with self._lock:
                if runner is self._runner and self._finer:
                    self._runner, self._owed = self._load(self._finer[0]), self._first_units
                    message = "%s: reduced precision missed its class; using %s."
                    _log.warning(message, self._name, self._finer.pop(0))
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
