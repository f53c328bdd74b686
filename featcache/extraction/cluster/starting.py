"""Starting a cluster, or joining one. Whatever we start speaks TLS with a key made for the run."""

import contextlib
import json
import logging
import subprocess
from collections.abc import Collection
from typing import Any

from distributed import Client, Scheduler, Security, SpecCluster

from featcache.children import start_child, stop_child
from featcache.errors import FeatcacheError
from featcache.extraction.cluster.places import Address, Local
from featcache.extraction.stages import CORES_VARIABLE, usable_cores

WORKER = "featcache.extraction.cluster.worker"
KEYS_VARIABLE, RETIRE_VARIABLE = "FEATCACHE_WORKER_KEYS", "FEATCACHE_RETIRE_AT"
LOOPBACK = "127.0.0.1"
_CONNECT_SECONDS = 15
_MAX_FAILED_STARTS = 3


class Workers:
    """A scheduler that someone else runs, with whatever workers it has."""

    expected = 1
    wait_seconds = 600.0  # with no worker at all
    hint = "Check that the scheduler has workers."

    def __init__(self, place: Address, stack: contextlib.ExitStack) -> None:
        try:
            self.client = stack.enter_context(connect(place.address))
        except (OSError, RuntimeError, TypeError) as error:
            cause = str(error.__cause__ or error).strip().splitlines()[0]
            raise FeatcacheError(
                f"Cannot reach a Dask scheduler at {place.address} ({cause})."
            ) from None

    def tend(self, wanted: int, present: Collection[str]) -> None:
        """Called often, with the number of workers that there is work for."""


class LocalWorkers(Workers):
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
        self.client = stack.enter_context(connect(cluster))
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
                environment = local_environment(self._place, number) | {KEYS_VARIABLE: self._keys}
                self._children[number] = start_child(
                    WORKER, self._address, environment=environment, heavy=True
                )


def local_environment(place: Local, number: int) -> dict[str, str]:
    """One worker's share of the machine."""
    cores = str(max(1, len(range(number, usable_cores(), place.workers))))
    environment = {CORES_VARIABLE: cores, "OMP_NUM_THREADS": cores}
    if place.gpus:
        environment["CUDA_VISIBLE_DEVICES"] = place.gpus[number % len(place.gpus)]
    return environment


def connect(cluster: Any) -> contextlib.closing[Any]:
    return contextlib.closing(Client(cluster, timeout=_CONNECT_SECONDS, set_as_default=False))
