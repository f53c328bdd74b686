"""A worker's side of a run: it does one task at a time, and keeps its models between them."""

import asyncio
import contextlib
import gc
import logging
import os
import pickle
import sys
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

from distributed import get_worker

from featcache.extraction.stages import CORES_VARIABLE, usable_cores

T = TypeVar("T")

_IDLE_SECONDS = 60  # after which a worker that has lost its driver lets go of the models
_REPORT_SECONDS = 2


class LeftError(Exception):
    """The worker gave up its task, after committing what was finished."""


class Order(NamedTuple):
    run: str
    folder: str  # the driver's, from which a user's relative paths start
    neighbours: int  # workers on the same host, this one included


class Answer(NamedTuple):
    value: Any
    seconds: float  # less those spent in making what is kept
    warnings: list[str]


@dataclass
class _State:
    busy: threading.Lock = field(default_factory=threading.Lock)
    run: str = ""
    neighbours: int = 1
    kept: tuple[object, Any] | None = None
    making_seconds: float = 0.0
    last_report: float = 0.0
    stopped_runs: set[str] = field(default_factory=set)
    retired: bool = False
    timer: threading.Timer | None = None


_state = _State()


def serve(order: Order, pickled: bytes) -> Answer:
    """The call comes pickled, so that the scheduler need not understand it."""
    with _state.busy, _as_the_driver(order), _warnings() as warnings:
        if _state.timer:
            _state.timer.cancel()
        if _state.run != order.run:
            _let_go()
        _state.run, _state.making_seconds, _state.last_report = order.run, 0.0, time.monotonic()
        _state.neighbours = order.neighbours
        try:
            check_wanted()
            call, started = pickle.loads(pickled), time.perf_counter()
            return Answer(call(), time.perf_counter() - started - _state.making_seconds, warnings)
        finally:
            _state.timer = threading.Timer(_IDLE_SECONDS, _release, [order.run])
            _state.timer.daemon = True
            _state.timer.start()


def kept(key: object, make: Callable[[], T]) -> T:
    """What `make` gave for `key`. It is closed when something else is kept, or the run ends."""
    if _state.kept is None or _state.kept[0] != key:
        started = time.perf_counter()
        _let_go()
        _state.kept = key, make()
        _state.making_seconds += time.perf_counter() - started
    thing: T = _state.kept[1]
    return thing


def neighbours() -> int:
    return _state.neighbours


def check_wanted() -> None:
    if _state.retired or _state.run in _state.stopped_runs:
        raise LeftError


def report(done: int) -> None:
    """Tell the driver how far the task has come, and leave it if it is no longer wanted."""
    check_wanted()
    if time.monotonic() - _state.last_report > _REPORT_SECONDS:
        _state.last_report, worker = time.monotonic(), get_worker()
        task = worker.state.tasks.get(worker.get_current_task())
        if worker.status.name.startswith("clos") or task is None or task.state == "cancelled":
            _let_go()  # its driver may have been killed
            raise LeftError
        worker.log_event(_state.run, (worker.address, done))


async def stop(run: str) -> None:
    """Returns once the worker has committed what it has of that run, and let go of its models."""
    _state.stopped_runs.add(run)
    if _state.run == run:
        await asyncio.to_thread(_release, run)


def retire() -> None:
    _state.retired = True
    _release(_state.run)


def _release(run: str) -> None:
    with _state.busy:
        if _state.run == run:
            _let_go()


def _let_go() -> None:
    if _state.kept is not None:
        _state.kept[1].close()
        _state.kept = None
        if (torch := sys.modules.get("torch")) and torch.cuda.is_initialized():
            gc.collect()
            torch.cuda.empty_cache()


@contextlib.contextmanager
def _as_the_driver(order: Order) -> Iterator[None]:
    share = max(1, (os.cpu_count() or 1) // order.neighbours)
    with contextlib.ExitStack() as stack:
        if CORES_VARIABLE not in os.environ:
            os.environ[CORES_VARIABLE] = str(min(usable_cores(), share))
            stack.callback(os.environ.pop, CORES_VARIABLE)
        if os.path.isdir(order.folder):
            stack.enter_context(contextlib.chdir(order.folder))
        yield


@contextlib.contextmanager
def _warnings() -> Iterator[list[str]]:
    """Kept for the driver to show."""
    messages: list[str] = []

    def divert(record: logging.LogRecord) -> bool:
        messages.append(record.getMessage())
        return False

    logging.getLogger("featcache").addFilter(divert)
    try:
        yield messages
    finally:
        logging.getLogger("featcache").removeFilter(divert)
