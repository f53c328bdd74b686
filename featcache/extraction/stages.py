"""Grouping features into stages: those of one stage are in memory together."""

import os
import shutil
import subprocess
from collections.abc import Iterable
from dataclasses import dataclass

import psutil

from featcache.features.spec import FeatureSpec
from featcache.teachers import teacher_of

CORES_VARIABLE = "FEATCACHE_CORES"  # a worker's share of its host

_WEIGHTS_SHARE = 0.7  # of the device's memory; the rest is for batches
_PROCESS_BYTES, _CORE_BYTES = 0.8e9, 0.35e9  # libraries and the writer; a decoder and a lane


@dataclass(frozen=True)
class Stage:
    """Reads media (each file once for all its features), or else text and other features."""

    specs: tuple[FeatureSpec, ...]
    reads_media: bool

    @property
    def weights_bytes(self) -> float:
        loads = {}
        for spec in self.specs:
            teacher = teacher_of(spec)
            shared = spec.weights.identity, spec.settings.get("precision")
            loads[shared if teacher.loads_once else spec.key] = teacher.memory_bytes(spec.weights)
        return sum(loads.values())

    @property
    def memory_bytes(self) -> int:
        """At most, over all processes."""
        return round(self.weights_bytes + _PROCESS_BYTES + _CORE_BYTES * usable_cores())


def usable_cores() -> int:
    if (given := os.environ.get(CORES_VARIABLE, "")).isdecimal() and int(given):
        return int(given)
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _ask_gpus(device: str, fact: str) -> list[str]:
    """For each GPU, if the run will use any. Planning must not import torch."""
    program = shutil.which("nvidia-smi")
    if device == "cpu" or program is None or os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return []
    query = [program, f"--query-gpu={fact}", "--format=csv,noheader,nounits"]
    done = subprocess.run(query, capture_output=True, text=True, check=False)
    return [] if done.returncode else done.stdout.split()


def visible_gpus(device: str) -> list[str]:
    """As `CUDA_VISIBLE_DEVICES` names them."""
    every, chosen = _ask_gpus(device, "uuid"), os.environ.get("CUDA_VISIBLE_DEVICES")
    return chosen.replace(",", " ").split() if every and chosen else every


def gpu_memory_bytes(device: str) -> int | None:
    """Of the smallest GPU, or None if the run will use none."""
    words = _ask_gpus(device, "memory.total")
    return min(map(int, words)) * 2**20 if words and all(map(str.isdigit, words)) else None


def device_memory_bytes(device: str) -> int:
    return gpu_memory_bytes(device) or psutil.virtual_memory().total


def pack_stages(specs: Iterable[FeatureSpec], memory_bytes: int) -> list[Stage]:
    """In an order in which every feature comes after those it reads."""
    groups: dict[tuple[int, bool], list[Stage]] = {}
    for spec in specs:
        media = teacher_of(spec).reads.media
        stages = groups.setdefault((_round(spec), media), [])
        for number, stage in enumerate(stages):
            joined = Stage((*stage.specs, spec), media)
            if joined.weights_bytes <= max(_WEIGHTS_SHARE * memory_bytes, stage.weights_bytes):
                stages[number] = joined
                break
        else:
            stages.append(Stage((spec,), media))
    return [stage for _, stages in sorted(groups.items()) for stage in stages]


def _round(spec: FeatureSpec) -> int:
    """Captions wait one round, so that they share a stage with the text of transcripts."""
    earliest = 0 if teacher_of(spec).reads.media else 1
    return max([earliest, *(1 + _round(read) for read in spec.inputs.values())])
