"""A worker that we start: the program of a local one, and the preload of one in a job queue."""

import asyncio
import json
import logging
import os
import signal
import sys
import time
from typing import Any

import dask.config
from distributed import Security, Worker

from featcache.children import exit_with_parent
from featcache.extraction.cluster import resident
from featcache.extraction.cluster.starting import KEYS_VARIABLE, LOOPBACK, RETIRE_VARIABLE

_FAREWELL_SECONDS = 2  # for the driver to hear that it left its task, rather than died of it
_QUIET = {"distributed.worker.profile.enabled": False, "distributed.admin.tick.interval": "1s"}


def dask_setup(worker: Any) -> None:
    """Before its wall time, and on SIGTERM, a worker commits what it has finished and leaves."""

    async def retire() -> None:
        await asyncio.to_thread(resident.retire)
        await asyncio.sleep(_FAREWELL_SECONDS)
        await worker.close_gracefully(restart=False)

    loop = asyncio.get_running_loop()
    loop.add_signal_handler(signal.SIGTERM, worker.loop.add_callback, retire)
    if RETIRE_VARIABLE in os.environ:
        worker.loop.call_later(max(1, float(os.environ[RETIRE_VARIABLE]) - time.time()), retire)


async def _serve(address: str) -> None:
    certificate, key = json.loads(os.environ.pop(KEYS_VARIABLE))
    security = Security(
        require_encryption=True,
        tls_ca_file=certificate,
        tls_worker_cert=certificate,
        tls_worker_key=key,
    )
    worker = Worker(
        address,
        nthreads=1,
        memory_limit=0,
        host=LOOPBACK,
        security=security,
        dashboard_address=f"{LOOPBACK}:0",
    )
    dask_setup(worker)
    await worker
    await worker.finished()


def main() -> None:
    exit_with_parent()
    logging.getLogger("distributed").setLevel(logging.CRITICAL)  # the driver reports errors
    with dask.config.set(_QUIET):
        asyncio.run(_serve(sys.argv[1]))
    os._exit(0)


if __name__ == "__main__":
    main()
