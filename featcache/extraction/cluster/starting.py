"""Starting a cluster, or joining one. Whatever we start speaks TLS with a key made for the run."""

import contextlib
import json
import logging
import os
import subprocess
from collections.abc import Collection
from pathlib import Path
from typing import Any

from distributed import Adaptive, Client, Scheduler, Security, SpecCluster

from featcache.children import start_child, stop_child
from featcache.errors import FeatcacheError, InputError
from featcache.extraction.cluster.places import QUEUES, Address, Local, Place, Queue
from featcache.extraction.stages import CORES_VARIABLE, usable_cores

WORKER = "featcache.extraction.cluster.worker"
KEYS_VARIABLE, RETIRE_VARIABLE = "FEATCACHE_WORKER_KEYS", "FEATCACHE_RETIRE_AT"
LOOPBACK = "127.0.0.1"
_RETIRE_SECONDS = 120  # before the wall time
_CONNECT_SECONDS = 15
_MAX_FAILED_STARTS = 3


class Workers:
    """A scheduler that someone else runs, with whatever workers it has."""

    expected = 1
    wait_seconds = 600.0  # with no worker at all
    hint = "Check that the scheduler has workers."

    def __init__(self, place: Any, stack: contextlib.ExitStack) -> None:
        try:
            self.client = stack.enter_context(_client(place.address))
        except (OSError, RuntimeError, TypeError) as error:
            cause = str(error.__cause__ or error).strip().splitlines()[0]
            raise FeatcacheError(
                f"Cannot reach a Dask scheduler at {place.address} ({cause})."
            ) from None

    def tend(self, wanted: int, present: Collection[str]) -> None:
        """Called often, with the number of workers that there is work for."""


class _LocalWorkers(Workers):
    """Our own children rather than Dask's nannies, which would import the user's script again."""

    hint = "Their errors are above."

    def __init__(self, place: Local, stack: contextlib.ExitStack) -> None:
        self._place, self.expected = place, place.workers
        security = Security.temporary()
        options = {"host": LOOPBACK, "port": 0, "protocol": "tls", "security": security}
        options |= {"dashboard_address": f"{LOOPBACK}:0"}
        cluster = SpecCluster(
            scheduler={"cls": Scheduler, "options": options},
            security=security,
            silence_logs=logging.CRITICAL,
        )
        self._address = stack.enter_context(cluster).scheduler_address
        self._keys = json.dumps([security.tls_worker_cert, security.tls_worker_key])
        self.client = stack.enter_context(_client(cluster))
        self._children: dict[int, subprocess.Popen[bytes]] = {}
        self._failed_starts = 0
        stack.callback(lambda: [stop_child(child) for child in self._children.values()])

    def tend(self, wanted: int, present: Collection[str]) -> None:
        for number, child in list(self._children.items()):
            if child.poll() is not None:
                self._failed_starts += stop_child(self._children.pop(number)) == 1
        self._failed_starts *= not present
        if self._failed_starts > _MAX_FAILED_STARTS * self.expected:
            raise FeatcacheError(f"The workers cannot start. {self.hint}")
        for number in range(self.expected):
            if number not in self._children and len(self._children) < wanted:
                self._children[number] = start_child(
                    WORKER, self._address, environment=self._environment(number)
                )

    def _environment(self, number: int) -> dict[str, str]:
        cores = str(max(1, len(range(number, usable_cores(), self.expected))))
        environment = {KEYS_VARIABLE: self._keys, CORES_VARIABLE: cores, "OMP_NUM_THREADS": cores}
        if gpus := self._place.gpus:
            environment["CUDA_VISIBLE_DEVICES"] = gpus[number % len(gpus)]
        return environment


class _ByDemand(Adaptive):
    """Dask's own target follows the scheduler's queue, which we keep short."""

    wanted = 1

    async def target(self) -> int:
        return self.wanted


class _QueueWorkers(Workers):
    def __init__(self, place: Queue, stack: contextlib.ExitStack) -> None:
        import dask_jobqueue

        self.expected, self.wait_seconds = place.workers, place.wait_seconds
        self.hint = f"Check the queue and the jobs' logs, or raise wait_minutes in {place.file}."
        try:
            cluster = getattr(dask_jobqueue, QUEUES[place.kind])(**_queue_arguments(place))
        except (TypeError, ValueError) as error:
            raise InputError(f"{place.file}: {str(error).split('. Very likely')[0]}") from None
        stack.callback(_close_queue, cluster)
        try:  # one job by hand, because Dask only logs the refusal of those that it adds
            cluster.scale(1)
            cluster.sync(_submitted, cluster)
        except (OSError, RuntimeError) as error:
            cause = str(error).rpartition("stderr:")[2].strip()
            raise FeatcacheError(f"Cannot submit the jobs of {place.file}: {cause}") from None
        self._scaling = cluster.adapt(Adaptive=_ByDemand, maximum=place.workers, wait_count=30)
        self.client = stack.enter_context(_client(cluster))

    def tend(self, wanted: int, present: Collection[str]) -> None:
        self._scaling.wanted = max(1, wanted)


async def _submitted(cluster: Any) -> None:
    await cluster


def _close_queue(cluster: Any) -> None:
    cluster.scale(0)  # or closing would submit a refused job again
    cluster.close()


def _queue_arguments(place: Queue) -> dict[str, Any]:
    given = dict(place.arguments)
    keys = Path(os.path.expandvars(given.pop("shared_temp_directory", "~/.cache/featcache")))
    keys.expanduser().mkdir(0o700, parents=True, exist_ok=True)
    prologue = [f"export {CORES_VARIABLE}={given['cores']}"]
    if place.walltime_seconds:  # by the clock, so that it holds for a restarted worker too
        life = place.walltime_seconds - min(_RETIRE_SECONDS, place.walltime_seconds // 4)
        prologue.append(f"export {RETIRE_VARIABLE}=$(($(date +%s) + {life}))")
    # Dask counts mapped weights against a memory limit, and would kill the worker for them.
    ours = ["--nthreads", "1", "--memory-limit", "0", "--preload", WORKER, "--no-dashboard"]
    ours += ["--dashboard-address", f"{LOOPBACK}:0"]
    scheduler = {"dashboard_address": f"{LOOPBACK}:0", "port": 0}
    return (
        {"job_name": "featcache", "silence_logs": logging.CRITICAL}
        | given
        | {
            "processes": 1,
            "security": True,
            "shared_temp_directory": str(keys.expanduser().absolute()),
            "job_script_prologue": [*prologue, *given.get("job_script_prologue", [])],
            "worker_extra_args": [*ours, *given.get("worker_extra_args", [])],
            "scheduler_options": scheduler | given.get("scheduler_options", {}),
        }
    )


def _client(cluster: Any) -> contextlib.closing[Any]:
    return contextlib.closing(Client(cluster, timeout=_CONNECT_SECONDS, set_as_default=False))


def start(place: Place, stack: contextlib.ExitStack) -> Workers:
    """Closing `stack` ends whatever was started."""
    kinds: dict[type, type[Workers]] = {
        Local: _LocalWorkers,
        Queue: _QueueWorkers,
        Address: Workers,
    }
    return kinds[type(place)](place, stack)
