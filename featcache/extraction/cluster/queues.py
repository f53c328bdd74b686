"""Workers as the jobs of a queue such as SLURM, through dask-jobqueue."""

import asyncio
import contextlib
import logging
import os
from collections.abc import Collection
from pathlib import Path
from typing import Any

import dask_jobqueue
from distributed import Adaptive
from distributed.core import Status

from featcache.errors import FeatcacheError, InputError
from featcache.extraction.cluster.places import QUEUES, Queue
from featcache.extraction.cluster.starting import (
    LOOPBACK,
    RETIRE_VARIABLE,
    WORKER,
    Workers,
    connect,
)
from featcache.extraction.stages import CORES_VARIABLE

_RETIRE_SECONDS = 120  # before the wall time
_IDLE_SECONDS = 30  # before a job with no work is cancelled
_RESUBMIT_SECONDS = 60


class _ByDemand(Adaptive):  # type: ignore[misc]
    """Dask's own target follows the scheduler's queue, which we keep empty."""

    wanted = 1

    async def target(self) -> int:
        return self.wanted


class QueueWorkers(Workers):
    def __init__(self, place: Queue, stack: contextlib.ExitStack) -> None:
        self.expected, self.wait_seconds = place.workers, place.wait_seconds
        self.hint = f"If the jobs of {place.file} are no longer queued, see their logs."
        self._file, self._accepted, self._refusals = place.file, 0, list[str]()
        self._refused_before = False
        kind = getattr(dask_jobqueue, QUEUES[place.kind])
        try:
            self._cluster = kind(job_cls=self._watched(kind.job_cls), **_arguments(place))
        except (TypeError, ValueError, OSError) as error:
            raise InputError(f"{place.file}: {error}") from None
        stack.callback(self._cluster.close)
        self._cluster.scale(1)
        self._scaling = self._cluster.adapt(
            Adaptive=_ByDemand, maximum=place.workers, interval="1s", wait_count=_IDLE_SECONDS
        )
        self.client = stack.enter_context(connect(self._cluster))

    def _watched(self, job_class: Any) -> type:
        """A cluster with a job that the queue refused would neither say so nor close."""

        async def start(job: Any) -> None:
            try:
                await job_class.start(job)
                self._accepted += 1
            except (OSError, RuntimeError, ValueError) as error:
                self._refusals.append(" ".join(str(error).rpartition("stderr:")[2].split()))
                job.status, forget = Status.running, self._cluster.workers.pop
                asyncio.get_running_loop().call_later(_RESUBMIT_SECONDS, forget, job.name, None)

        async def close(job: Any) -> None:
            await job_class.close(job)
            job.status = Status.closed

        return type(job_class.__name__, (job_class,), {"start": start, "close": close})

    def tend(self, wanted: int, present: Collection[str]) -> None:
        self._scaling.wanted = max(1, wanted)
        if self._refusals and not self._accepted:
            raise FeatcacheError(f"Cannot submit the jobs of {self._file}: {self._refusals[0]}")
        if self._refusals and not self._refused_before:
            self._refused_before = True
            message = "The queue refused a job, which is tried again each minute: %s"
            logging.getLogger("featcache").warning(message, self._refusals[0])


def _arguments(place: Queue) -> dict[str, Any]:
    given = {"job_name": "featcache", "silence_logs": logging.CRITICAL} | place.arguments
    folder = str(given.get("shared_temp_directory", "~/.cache/featcache"))
    keys = Path(os.path.expandvars(folder)).expanduser().absolute()
    keys.mkdir(0o700, parents=True, exist_ok=True)
    prologue = [f"export {CORES_VARIABLE}={given['cores']}"]
    if place.walltime_seconds:  # by the clock, so that it holds for a restarted worker too
        life = place.walltime_seconds - min(_RETIRE_SECONDS, place.walltime_seconds // 4)
        prologue.append(f"export {RETIRE_VARIABLE}=$(($(date +%s) + {life}))")
    # Dask counts mapped weights against a memory limit, and would kill the worker for them.
    ours = ["--nthreads", "1", "--memory-limit", "0", "--preload", WORKER, "--no-dashboard"]
    ours += ["--dashboard-address", f"{LOOPBACK}:0"]
    scheduler = {"dashboard_address": f"{LOOPBACK}:0", "port": 0}
    return given | {
        "processes": 1,
        "security": True,
        "shared_temp_directory": str(keys),
        "job_script_prologue": [*prologue, *place.arguments.get("job_script_prologue", [])],
        "worker_extra_args": [*ours, *place.arguments.get("worker_extra_args", [])],
        "scheduler_options": scheduler | place.arguments.get("scheduler_options", {}),
    }
