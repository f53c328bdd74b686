"""Keeping every worker supplied, with one Dask future each.

The driver picks the worker, so the scheduler holds no queue, and a lost worker's shard comes
back to us rather than taking down the next worker as it is.
"""

import contextlib
import logging
import os
import pickle
import secrets
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent import futures
from typing import Any

import numpy as np
import pyarrow as pa
from distributed import KilledWorker
from distributed.comm import get_address_host

from featcache.errors import FeatcacheError
from featcache.extraction.cluster import resident
from featcache.extraction.cluster.dealing import Dealer
from featcache.extraction.cluster.places import Address, Local, Place
from featcache.extraction.cluster.starting import LocalWorkers, Workers
from featcache.features.values import Array

_POLL_SECONDS, _STOP_SECONDS, _NOTICE_SECONDS = 0.2, 10, 300
_LOSSES_IN_A_ROW = 10  # and two for each worker; more than it takes to find one fatal item

_log = logging.getLogger("featcache")


def _start(place: Place, stack: contextlib.ExitStack) -> Workers:
    """Closing `stack` ends whatever was started."""
    if isinstance(place, Local):
        return LocalWorkers(place, stack)
    if isinstance(place, Address):
        return Workers(place, stack)
    from featcache.extraction.cluster.queues import QueueWorkers

    return QueueWorkers(place, stack)


class Pool:
    def __init__(self, place: Place) -> None:
        with contextlib.ExitStack() as stack:
            self._workers = _start(place, stack)
            self._client, self._run = self._workers.client, f"featcache-{secrets.token_hex(8)}"
            self._client.subscribe_topic(self._run, self._on_report)
            self._stack = stack.pop_all()
        self._running: dict[str, tuple[futures.Future[resident.Answer], Array]] = {}  # by address
        self._reported: dict[str, int] = {}
        self._present: list[str] = []
        self._leaving: set[str] = set()
        self._said: set[str] = set()
        self._polled, self._last_seen = 0.0, time.monotonic()
        self._losses = self._peak = 0
        self.durations = pa.array([], pa.binary()), np.zeros(0)  # of files, from stage to stage

    def close(self) -> None:
        with self._stack:
            self._stop_workers()

    def _stop_workers(self) -> None:
        """They commit what they have. Whatever follows counts as another run."""
        run, self._run = self._run, f"featcache-{secrets.token_hex(8)}"
        with contextlib.suppress(Exception):  # the scheduler or a worker may be gone
            self._client.run(resident.stop, run, on_error="ignore", callback_timeout=_STOP_SECONDS)
            while self._running:
                self._running.popitem()[1][0].cancel()
            self._client.subscribe_topic(self._run, self._on_report)
        self._running.clear()

    def _on_report(self, event: tuple[float, tuple[str, int]]) -> None:
        address, done = event[1]
        self._reported[address] = done

    @property
    def under_way(self) -> int:
        """What the workers have reported of their present shards."""
        return sum(self._reported.get(address, 0) for address in self._running)

    def spread(
        self,
        weights: Array,
        call_for: Callable[[Array], Callable[[], Any]],
        left_of: Callable[[Array], Array] = lambda shard: shard,
        on_wait: Callable[[], None] = lambda: None,
        coming: int = 0,
    ) -> Iterator[tuple[Array, Any]]:
        """Each shard, as positions in `weights`, with what its call returned. A piece that killed
        its worker twice on its own comes with None. `left_of` says what a lost shard still lacks.
        Workers are also asked for on behalf of `coming` pieces of later work.
        """
        dealer = Dealer(weights)
        try:
            while dealer or self._running:
                self._poll(len(self._running) + dealer.shards_left + coming)
                for address in self._present:
                    if dealer and address not in self._running and address not in self._leaving:
                        shard = dealer.deal(max(len(self._present), self._workers.expected))
                        self._running[address] = self._submit(address, call_for(shard)), shard
                if waited := [future for future, _ in self._running.values()]:
                    futures.wait(waited, _POLL_SECONDS, futures.FIRST_COMPLETED)
                else:
                    time.sleep(_POLL_SECONDS / 4)
                for address, (future, shard) in list(self._running.items()):
                    if future.done() or address not in self._present:
                        del self._running[address]
                        yield from self._settle(address, future, shard, dealer, left_of)
                on_wait()
        except BaseException:
            self._stop_workers()
            raise

    def _submit(self, address: str, call: Callable[[], Any]) -> futures.Future[resident.Answer]:
        hosts = Counter(map(get_address_host, self._present))
        order = resident.Order(self._run, os.getcwd(), hosts[get_address_host(address)])
        self._reported[address] = 0
        executor = self._client.get_executor(pure=False, workers=[address])
        future: futures.Future[resident.Answer] = executor.submit(
            resident.serve, order, pickle.dumps(call)
        )
        return future

    def _settle(
        self,
        address: str,
        future: futures.Future[resident.Answer],
        shard: Array,
        dealer: Dealer,
        left_of: Callable[[Array], Array],
    ) -> Iterator[tuple[Array, Any]]:
        try:
            future.cancel()  # if its worker is gone
            answer = future.result()
        except resident.LeftError:
            self._leaving.add(address)
            self._note_loss()
            dealer.put_back(left_of(shard))
        except (futures.CancelledError, KilledWorker):
            self._note_loss()
            _log.warning("A worker was lost. What it had not committed goes to the others.")
            if len(fatal := dealer.lost(shard, left_of(shard))):
                self._losses = 0
                yield fatal, None
        else:
            self._losses = 0
            dealer.finished(shard, answer.seconds)
            for warning in answer.warnings:
                if warning not in self._said:
                    self._said.add(warning)
                    _log.warning(warning)
            yield shard, answer.value

    def _note_loss(self) -> None:
        self._losses += 1
        if self._losses > _LOSSES_IN_A_ROW + 2 * self._peak:
            raise FeatcacheError(
                f"{self._losses} workers in a row were lost with nothing finished. They may lack "
                "the memory or the time for these models. What was committed is safe."
            )

    def _poll(self, wanted: int) -> None:
        now = time.monotonic()
        if now - self._polled < _POLL_SECONDS and self._present:
            return
        try:
            self._present = list(self._client.nthreads())
        except (OSError, RuntimeError, AttributeError):
            raise FeatcacheError(
                "The Dask scheduler is gone. What was committed is safe; run again to resume."
            ) from None
        self._workers.tend(wanted, self._present)
        if self._present or now - self._polled > _NOTICE_SECONDS:
            self._last_seen = now
        waited, before = now - self._last_seen, max(0.0, self._polled - self._last_seen)
        self._polled, self._peak = now, max(self._peak, len(self._present))
        if waited > self._workers.wait_seconds:
            raise FeatcacheError(f"No worker came in {waited / 60:.0f} min. {self._workers.hint}")
        if (waited - 30) // _NOTICE_SECONDS > (before - 30) // _NOTICE_SECONDS:
            _log.warning("Waiting for workers, %.0f s so far. %s", waited, self._workers.hint)
