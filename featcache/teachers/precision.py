"""Loading a teacher on its fastest path that stays within the feature's precision class."""

import importlib.metadata
import io
import json
import logging
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from featcache.backbones.compute import Compute, out_of_memory
from featcache.backbones.integers import has_vnni, multiplies_bytes
from featcache.errors import InputError, StoreError
from featcache.features.durable import publish
from featcache.features.spec import Checkpoint, FeatureSpec
from featcache.features.store import Store
from featcache.teachers import teacher_of
from featcache.teachers.audit import AuditedRunner, worst_error
from featcache.teachers.base import Assurance, Runner, Teacher

# One minus the cosine to float32 that the worst row may have.
ALLOWED_ERROR = {"exact": 1e-5, "faithful": 1e-3, "fast": 1e-2}
# A few rows stand for all, so a reduced precision must keep to this share of what is allowed.
_MARGIN = 0.2
_LIBRARIES = ("torch", "open_clip_torch", "transformers", "av", "numpy")

_log = logging.getLogger("featcache")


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
    if not teacher.probed:
        return load(compute.exact)
    path = store.feature_folder(spec.key) / "probe.json"
    if not path.exists():
        _record(load(compute.reference), path, store.constants_path(spec.key), device)
    stored = json.loads(path.read_bytes())
    probe, allowed = np.array(stored["values"]), ALLOWED_ERROR[teacher.settings.precision]

    assurance = teacher.assurance(spec.weights, device.type)
    paths = _reduced_paths(teacher, spec.weights, compute, assurance)
    while paths:
        runner = load(path_taken := paths.pop(0))
        error = worst_error(runner.probe(), probe)
        if assurance == "measured" and error <= allowed:
            return runner
        if error <= allowed * _MARGIN:
            return AuditedRunner(spec.teacher, runner, load, compute, allowed * _MARGIN, paths)
        del runner
        message = "%s: %s is too coarse for this model; using %s."
        _log.warning(message, spec.teacher, path_taken, next(iter(paths), compute.exact))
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


def _reduced_paths(
    teacher: Teacher[Any], checkpoint: Checkpoint, compute: Compute, assurance: Assurance
) -> list[Compute]:
    """The fastest first. `faithful` has no room for int8 under an audit, nor for the coarser
    weights of a CPU without VNNI."""
    precision = teacher.settings.precision
    if precision == "exact" or assurance == "none":
        return []
    floats = replace(compute.fastest, coarse=precision == "fast")
    paths = [floats] * (floats.dtype != torch.float32)
    has_room = floats.coarse or (assurance == "measured" and has_vnni(compute.device))
    if has_room and teacher.takes_integers(checkpoint) and multiplies_bytes(compute.device):
        paths.insert(0, replace(floats, integers=True))
    return paths


def _record(reference: Runner, probe: Path, constants: Path, device: torch.device) -> None:
    if arrays := reference.constants():
        np.savez(file := io.BytesIO(), allow_pickle=False, **arrays)
        publish(constants, file.getvalue())
    values = reference.probe()
    if not np.isfinite(values).all():
        raise InputError("The model gives values that are not finite. Check its weights.")
    record = {"made_with": _environment(device), "values": values.tolist()}
    publish(probe, json.dumps(record).encode())


def _environment(device: torch.device) -> dict[str, str]:
    name = torch.cuda.get_device_name(device) if device.type == "cuda" else "cpu"
    return {"device": name} | {
        library: importlib.metadata.version(library) for library in _LIBRARIES
    }
