"""The program behind the Prefect worker of `featcache serve`."""

import asyncio
import contextlib
import sys

import psutil
from prefect.workers.process import ProcessWorker

from featcache.children import exit_with_parent

_LEAVE_SECONDS = 20


def _end_flow_runs() -> None:
    """They run in sessions of their own, and would stay behind. On SIGTERM they commit."""
    family = psutil.Process().children(recursive=True)
    for member in family:
        with contextlib.suppress(psutil.Error):
            if "-P" not in member.cmdline():  # a run stops its own decoders and workers
                member.terminate()
    for member in psutil.wait_procs(family, _LEAVE_SECONDS)[1]:
        with contextlib.suppress(psutil.Error):
            member.kill()


def main() -> None:
    exit_with_parent(_end_flow_runs)
    try:
        asyncio.run(ProcessWorker(sys.argv[1]).start())
    finally:
        _end_flow_runs()


if __name__ == "__main__":
    main()
