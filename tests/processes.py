"""Watching the processes that a test starts."""

import contextlib
import time

import psutil


def wait_for(condition, child):
    while not condition() and child.poll() is None:
        time.sleep(0.003)


def all_end(processes, seconds=60):
    def runs(each):
        with contextlib.suppress(psutil.NoSuchProcess):
            return each.status() != psutil.STATUS_ZOMBIE

    deadline = time.monotonic() + seconds
    while any(map(runs, processes)) and time.monotonic() < deadline:
        time.sleep(0.05)
    return not any(map(runs, processes))


def listening(processes):
    return {c.laddr for each in processes for c in each.net_connections() if c.status == "LISTEN"}
