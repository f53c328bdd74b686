"""Telling other processes, on any machine, that work on the store is under way.

Work and `gc` each announce themselves and then look for the other, so at least one of them sees
it: work waits for a `gc` to end, and `gc` spares whatever running work could be using.
"""

import contextlib
import fcntl
import os
import socket
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from featcache.features.durable import published, unique_id
from featcache.features.fingerprints import digest_json
from featcache.features.store import Store

GC = "gc"
_BEAT_SECONDS, _SILENT_SECONDS = 15, 600


class Activity(NamedTuple):
    """An empty file, which a full disk still has room for, named `<id>.<kind>.<machine>`."""

    path: Path

    @property
    def kind(self) -> str:
        return self.path.name.split(".")[1]

    @property
    def started(self) -> float:
        return int(self.path.name.partition("-")[0], 16) / 1e9

    @property
    def is_alive(self) -> bool:
        """On this machine a lock ends with its process. From another, only a heartbeat shows."""
        try:
            with self.path.open("rb") as file:
                if self.path.suffix == _machine():
                    try:
                        fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
                        return False
                    except BlockingIOError:
                        return True
                    except OSError:  # this file system has no locks
                        pass
                return os.fstat(file.fileno()).st_mtime > time.time() - _SILENT_SECONDS
        except FileNotFoundError:
            return False


def activities(store: Store) -> list[Activity]:
    """Those of killed processes too."""
    folder = store.root / "running"
    return [Activity(folder / name) for name in published(folder, "") if name.count(".") == 2]


def wait_for_gc(store: Store) -> None:
    sweeps = [each for each in activities(store) if each.kind == GC]
    while any(each.is_alive for each in sweeps):
        time.sleep(0.05)


@contextlib.contextmanager
def running(store: Store, kind: str) -> Iterator[None]:
    """Keeps `gc` from what this work reads and writes, if the store exists and can be written."""
    with contextlib.ExitStack() as stack:
        if store.exists:
            with contextlib.suppress(OSError):
                stack.enter_context(announced(store, kind))
            wait_for_gc(store)
        yield


@contextlib.contextmanager
def announced(store: Store, kind: str) -> Iterator[None]:
    path = store.root / "running" / f"{unique_id()}.{kind}{_machine()}"
    hidden, done = path.with_name(f".{unique_id()}.tmp"), threading.Event()

    def beat() -> None:
        while not done.wait(_BEAT_SECONDS):
            with contextlib.suppress(OSError):
                os.utime(path)

    path.parent.mkdir(exist_ok=True)
    with hidden.open("wb") as file:
        with contextlib.suppress(OSError):
            fcntl.flock(file, fcntl.LOCK_EX)
        hidden.rename(path)
        try:
            threading.Thread(target=beat, daemon=True).start()
            yield
        finally:
            done.set()
            with contextlib.suppress(OSError):
                path.unlink()


def _machine() -> str:
    return "." + digest_json(socket.gethostname())[:12]
