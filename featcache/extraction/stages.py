"""Grouping features into stages: those of one stage are in memory together."""

import os
import shutil
import subprocess
from collections.abc import Iterable
from dataclasses import dataclass

import psutil

from featcache.features.spec import FeatureSpec
from featcache.teachers import teacher_of

_WEIGHTS_SHARE = 0.5  # of the device's memory; the rest is for batches


@dataclass(frozen=True)
class Stage:
    """Reads media (each file once for all its features), or else text and other features."""

    specs: tuple[FeatureSpec, ...]
    reads_media: bool


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def gpu_memory_bytes(device: str) -> int | None:
    """Of the smallest GPU, or None if the run will use none. Planning must not import torch."""
    program = shutil.which("nvidia-smi")
    if device == "cpu" or program is None or os.environ.get("CUDA_VISIBLE_DEVICES") == "":
        return None
    query = [program, "--query-gpu=memory.total", "--format=csv,noheader,nounits"]
    words = subprocess.run(query, capture_output=True, text=True, check=False).stdout.split()
    return min(map(int, words)) * 2**20 if words and all(map(str.isdigit, words)) else None


def device_memory_bytes(device: str) -> int:
    return gpu_memory_bytes(device) or psutil.virtual_memory().total


def pack_stages(specs: Iterable[FeatureSpec], memory_bytes: int) -> list[Stage]:
    """In an order in which every feature comes after those it reads."""
    groups: dict[tuple[int, bool], list[list[FeatureSpec]]] = {}
    for spec in {spec.key: spec for spec in specs}.values():
        media = teacher_of(spec).reads.media
        # Captions wait one round, so that they share a stage with the text of transcripts.
        bins = groups.setdefault((_depth(spec) if media else max(1, _depth(spec)), media), [])
        for members in bins:
            if sum(s.weights.size_bytes for s in (*members, spec)) <= _WEIGHTS_SHARE * memory_bytes:
                members.append(spec)
                break
        else:
            bins.append([spec])
    return [
        Stage(tuple(members), media)
        for (_, media), bins in sorted(groups.items())
        for members in bins
    ]


def _depth(spec: FeatureSpec) -> int:
    return max((1 + _depth(read) for read in spec.inputs.values()), default=0)
