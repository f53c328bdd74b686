"""Loading a teacher on its fastest path that stays within the feature's precision class."""

import importlib.metadata
import json
import logging
import threading
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

import numpy as np
import torch

from featcache.backbones.compute import Compute, out_of_memory
from featcache.errors import StoreError
from featcache.features.durable import publish
from featcache.features.outcomes import Outcome
from featcache.features.spec import FeatureSpec
from featcache.features.store import Store
from featcache.features.values import Array, Fields, unit_length
from featcache.teachers import teacher_of
from featcache.teachers.base import Runner, Splitter

# One minus the cosine to float32 that the worst row may have.
_ALLOWED_ERROR = {"exact": 1e-5, "faithful": 1e-3, "fast": 1e-2}
# A few rows stand for all, so a reduced precision must keep to this share of what is allowed.
_MARGIN = 0.2
_AUDIT_FIRST_UNITS, _AUDIT_EVERY_UNITS, _AUDIT_UNITS = 24, 1000, 4
_LIBRARIES = ("torch", "open_clip_torch", "transformers", "av", "numpy")

_log = logging.getLogger("featcache")


def worst_error(values: Array, reference: Array) -> float:
    """One minus the lowest cosine between matching rows."""
    if values.shape != reference.shape or not np.isfinite(values).all():
        return 2.0
    return float(1 - (unit_length(values) * unit_length(reference)).sum(-1).min())


def load_runner(store: Store, spec: FeatureSpec, device: torch.device) -> Runner:
    """Refuses if even float32 no longer gives the output that the feature was started with."""
    try:
        return _load(store, spec, device)
    except (torch.OutOfMemoryError, MemoryError):
        raise out_of_memory(f"for {spec.weights.name}") from None


@torch.inference_mode()
def _load(store: Store, spec: FeatureSpec, device: torch.device) -> Runner:
    teacher, compute = teacher_of(spec), Compute(device)
    load = partial(teacher.load, spec.weights)
    path = store.feature_folder(spec.key) / "probe.json"
    if not path.exists():
        record = {
            "made_with": _environment(device),
            "values": load(compute.reference).probe().tolist(),
        }
        publish(path, json.dumps(record).encode())
    stored = json.loads(path.read_bytes())
    probe, allowed = np.array(stored["values"]), _ALLOWED_ERROR[teacher.settings.precision]

    assurance = teacher.assurance(spec.weights, device.type)
    may_reduce = teacher.settings.precision != "exact" and assurance != "none"
    if may_reduce and compute.fastest != compute.exact:
        runner = load(compute.fastest)
        error = worst_error(runner.probe(), probe)
        if assurance == "measured" and error <= allowed:
            return runner
        if error <= allowed * _MARGIN:
            return AuditedRunner(spec.teacher, runner, load, compute, allowed * _MARGIN)
        del runner
        _log.warning(
            "%s: %s is too coarse for this model; using float32.", spec.teacher, compute.fastest
        )
    runner = load(compute.exact)
    error = worst_error(runner.probe(), probe)
    if error > allowed:
        was, now = stored["made_with"], _environment(device)
        changes = [
            f"{name} was {was.get(name)}, is {v}" for name, v in now.items() if was.get(name) != v
        ]
        raise StoreError(
            f"{spec.teacher} no longer gives the values that {spec.key} holds: its probe has "
            f"cosine {1 - error:.5f} and needs {1 - allowed:g}. Changed: "
            f"{'; '.join(changes) or 'nothing that is recorded'}. Nothing was added. "
            "Restore that environment, or extract into a new store."
        )
    return runner


def _environment(device: torch.device) -> dict[str, str]:
    name = torch.cuda.get_device_name(device) if device.type == "cuda" else "cpu"
    return {"device": name} | {
        library: importlib.metadata.version(library) for library in _LIBRARIES
    }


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
        self._name, self._reduced, self._allowed_error = name, runner, allowed_error
        self._reference = cache(partial(load, compute.reference))
        self._exact = cache(partial(load, compute.exact))
        self._lock = threading.Lock()
        self._audited, self._since_audit = 0, 0
        self.fell_back = False
        self.batch_size = runner.batch_size

    def splitter(self) -> Splitter:
        return self._reduced.splitter()

    def combine(self, outputs: list[Any], notes: list[Any]) -> Fields | Outcome:
        return self._reduced.combine(outputs, notes)

    def probe(self) -> Array:
        return self._reduced.probe()

    def encode(self, batch: Sequence[Any]) -> Sequence[Any]:
        outputs = [] if self.fell_back else self._reduced.encode(batch)
        with self._lock:
            if not self.fell_back and self._passes(batch, outputs):
                return outputs
            if not self.fell_back:
                _log.warning("%s: reduced precision missed its class; using float32.", self._name)
            self.fell_back = True
            exact = self._exact()
        return exact.encode(batch)

    def _passes(self, batch: Sequence[Any], outputs: Sequence[Array]) -> bool:
        self._since_audit += len(batch)
        count = max(0, _AUDIT_FIRST_UNITS - self._audited)
        count = count or _AUDIT_UNITS * (self._since_audit >= _AUDIT_EVERY_UNITS)
        if not count:
            return all(np.isfinite(output).all() for output in outputs)
        chosen = range(0, len(batch), max(1, len(batch) // count))
        reference = np.vstack(self._reference().encode([batch[index] for index in chosen]))
        self._audited, self._since_audit = self._audited + len(chosen), 0
        sample = np.vstack([outputs[index] for index in chosen])
        finite = all(np.isfinite(output).all() for output in outputs)
        return finite and worst_error(sample, reference) <= self._allowed_error
