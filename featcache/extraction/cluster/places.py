"""What `--cluster` names: this machine, a running scheduler, or a job queue."""

import inspect
import os
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from featcache.datasets.tables import read_text
from featcache.errors import InputError, unknown
from featcache.extraction.stages import usable_cores, visible_gpus

QUEUES = {
    "slurm": "SLURMCluster",
    "pbs": "PBSCluster",
    "sge": "SGECluster",
    "lsf": "LSFCluster",
    "oar": "OARCluster",
    "moab": "MoabCluster",
    "htcondor": "HTCondorCluster",
}
_OURS = ("n_workers", "processes", "nanny", "security", "protocol", "worker_command")
_MAX_LOCAL_WORKERS = 256
_CORES_A_WORKER = 8  # as many as one process keeps busy with a lane each


@dataclass(frozen=True)
class Local:
    workers: int
    gpus: tuple[str, ...]  # given out in turn


@dataclass(frozen=True)
class Address:
    address: str


@dataclass(frozen=True)
class Queue:
    file: Path
    kind: str
    workers: int  # at most
    walltime_seconds: int | None
    wait_seconds: float  # for a first worker
    arguments: dict[str, Any]  # dask-jobqueue's own


Place = Local | Address | Queue


def parse_cluster(name: str, device: str) -> Place:
    if local := re.fullmatch(r"local(?::(.*))?", name):
        return _local(local[1], device)
    if name.lower().endswith((".yaml", ".yml")):
        return _queue(Path(os.path.abspath(os.path.expanduser(name))))
    if re.fullmatch(r"((tcp|tls)://)?[\w.:\[\]-]+:\d{1,5}", name):
        return Address(name)
    raise InputError(
        f"--cluster {name}: give local, local:N, a scheduler's address such as tcp://host:8786, "
        "or a job queue's YAML file."
    )


def _local(count: str | None, device: str) -> Local:
    gpus = tuple(visible_gpus(device))
    if count is None:
        return Local(len(gpus) or max(1, usable_cores() // _CORES_A_WORKER), gpus)
    if not (count.isdecimal() and 1 <= int(count) <= _MAX_LOCAL_WORKERS):
        raise InputError(f"--cluster local:{count}: give from 1 to {_MAX_LOCAL_WORKERS} workers.")
    return Local(int(count), gpus)


def _queue(file: Path) -> Queue:
    text = read_text(file)
    try:
        # As plain text too, because YAML reads 4:00:00 as the number 14,400.
        values, written = yaml.safe_load(text), yaml.load(text, yaml.BaseLoader)
    except yaml.YAMLError as error:
        raise InputError(f"{file} is not valid YAML: {' '.join(str(error).split())}") from None
    if not isinstance(values, dict):
        raise InputError(f"{file} must hold settings such as `kind: slurm` and `max_workers: 8`.")
    values, written = (
        {str(key).replace("-", "_"): value for key, value in each.items() if value is not None}
        for each in (values, written)
    )
    for name in ("kind", "max_workers", "cores", "memory"):
        if name not in values:
            raise InputError(f"{file} has no `{name}`.")
    for name in set(_OURS) & set(values):
        raise InputError(f"{file}: remove `{name}`. A job is one worker, and always uses TLS.")
    kind = str(values.pop("kind")).lower()
    if kind not in QUEUES:
        raise InputError(f"{file}: {unknown('kind', kind, QUEUES)}")
    numbers = {
        "max_workers": values.pop("max_workers"),
        "wait_minutes": values.pop("wait_minutes", 24 * 60),
        "cores": values["cores"],
    }
    for name, number in numbers.items():
        if type(number) is not int or number < 1:
            raise InputError(f"{file}: {name} must be a whole number above 0, not {number!r}.")
    if not re.fullmatch(r"[\d.]+ ?[kmgt]i?b?", str(values["memory"]), re.IGNORECASE):
        raise InputError(f"{file}: write memory with its unit, as in 32GB.")
    for name in ("job_extra_directives", "job_script_prologue", "worker_extra_args"):
        if isinstance(values.get(name), str):
            values[name] = [values[name]]
    _check_names(file, kind, values)
    seconds = None
    if kind != "htcondor":
        values["walltime"] = str(written.get("walltime", ""))
        seconds = _seconds(values["walltime"] + ":00" * (kind == "lsf"), file, kind)
    return Queue(file, kind, numbers["max_workers"], seconds, 60 * numbers["wait_minutes"], values)


def _check_names(file: Path, kind: str, names: Iterable[str]) -> None:
    import dask_jobqueue

    cluster = getattr(dask_jobqueue, QUEUES[kind])
    classes = (*cluster.__mro__[:2], *cluster.job_cls.__mro__[:2])
    known = {name for each in classes for name in inspect.signature(each).parameters}
    for name in set(names) - known:
        raise InputError(f"{file}: {unknown('setting', name, known - set(_OURS))}")


def _seconds(walltime: str, file: Path, kind: str) -> int:
    parts = re.fullmatch(r"(?:(\d+)-)?(\d+):(\d\d):(\d\d)", walltime)
    days, hours, minutes, seconds = map(int, parts.groups("0")) if parts else (0, 0, 0, 0)
    total = ((24 * days + hours) * 60 + minutes) * 60 + seconds
    if total < 60:
        example = "04:00" if kind == "lsf" else "04:00:00"
        raise InputError(f"{file} needs a walltime of a minute or more, as in {example} for 4 h.")
    return total
