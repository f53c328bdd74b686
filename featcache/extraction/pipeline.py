"""Reading, inference and writing, overlapped.

Each feeder thread reads one item at a time and splits it into units. Lanes encode the units in
batches that cross items. The calling thread gathers the outputs and receives finished items.
"""

import queue
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

from featcache.extraction.batches import Batch, BatchQueue, StoppedError
from featcache.extraction.jobs import Input, Job, Reader, Result
from featcache.extraction.lanes import Lanes, MemoryGuard
from featcache.features.outcomes import WITH_VALUE, Outcome, Status
from featcache.media.requests import Restart
from featcache.teachers.base import Runner, Splitter, Unit


@dataclass
class _Ticket:
    """One item's way through one feature."""

    key: str
    position: int
    splitter: Splitter
    notes: list[Any] = field(default_factory=list)  # one for each unit
    outputs: dict[int, Any] = field(default_factory=dict)


class _Entry(NamedTuple):
    ticket: _Ticket
    number: int
    data: Any


class Pipeline:
    def __init__(self, runners: Mapping[str, Runner], lanes: Lanes) -> None:
        self._runners, self._lanes = runners, lanes
        sizes = {key: runner.batch_size for key, runner in runners.items()}
        self._queue = BatchQueue[_Entry](sizes, lanes.queue_bytes, lanes.count)
        # Other threads change shared state only by posting a step for the calling thread.
        self._steps = queue.SimpleQueue[Callable[[], Iterable[Result]]]()
        self._ended: dict[int, tuple[_Ticket, Outcome]] = {}
        self._threads: list[threading.Thread] = []
        self._feeders, self._memory = 0, MemoryGuard(lanes.count)
        self.inference_seconds = dict.fromkeys(runners, 0.0)
        self.finished = False

    def run(self, jobs: Iterable[Job], readers: Sequence[Reader]) -> Iterator[list[Result]]:
        """Finished items, at least once a second even if there are none. Call `stop` afterwards."""
        remaining, lock = iter(jobs), threading.Lock()

        def next_job() -> Job | None:
            with lock:
                return next(remaining, None)

        self._feeders = len(readers)
        targets = [partial(self._feed, reader, next_job) for reader in readers]
        for target in [*targets, *[self._encode] * self._lanes.count]:
            self._threads.append(threading.Thread(target=self._guarded, args=[target]))
            self._threads[-1].start()
        while self._feeders or self._ended:
            try:
                step = self._steps.get(timeout=1)
            except queue.Empty:
                step = list
            yield list(step())
        self.finished = True

    def stop(self) -> None:
        self._queue.stop()

    def join(self) -> None:
        for thread in self._threads:
            thread.join()

    def _guarded(self, target: Callable[[], None]) -> None:
        try:
            target()
        except StoppedError:
            pass
        except BaseException as error:
            self._steps.put(partial(_raise, error))

    def _feed(self, reader: Reader, next_job: Callable[[], Job | None]) -> None:
        while job := next_job():
            tickets = self._tickets(job)
            for message in reader(job):
                self._queue.check_running()
                if isinstance(message, Restart):
                    tickets = self._tickets(job)
                    continue
                ticket = tickets[message.key]
                if isinstance(message, Input):
                    self._enqueue(ticket, ticket.splitter.feed(message.piece))
                    continue
                if message.outcome.status in WITH_VALUE:
                    self._enqueue(ticket, ticket.splitter.finish())
                self._steps.put(partial(self._on_end, ticket, message.outcome))
        self._steps.put(self._on_feeder_done)

    def _tickets(self, job: Job) -> dict[str, _Ticket]:
        return {key: _Ticket(key, job.position, self._runners[key].splitter()) for key in job.keys}

    def _enqueue(self, ticket: _Ticket, units: Iterable[Unit]) -> None:
        for unit in units:
            ticket.notes.append(unit.note)
            entry = _Entry(ticket, len(ticket.notes) - 1, unit.data)
            self._queue.put(ticket.key, entry, unit.size_bytes)

    def _encode(self) -> None:
        with self._lanes.lane():
            while True:
                batch = self._queue.take()
                runner, started = self._runners[batch.key], time.perf_counter()
                outputs = self._memory.encode(runner, [entry.data for entry in batch.entries])
                self._queue.batch_sizes[batch.key] = runner.batch_size
                self._steps.put(
                    partial(self._on_encoded, batch, outputs, time.perf_counter() - started)
                )

    def _on_feeder_done(self) -> Iterable[Result]:
        self._feeders -= 1
        if not self._feeders:
            self._queue.close()
        return ()

    def _on_end(self, ticket: _Ticket, outcome: Outcome) -> Iterator[Result]:
        if outcome.status not in WITH_VALUE:
            yield Result(ticket.key, ticket.position, outcome, None)
        else:
            self._ended[id(ticket)] = ticket, outcome
            yield from self._if_complete(ticket)

    def _on_encoded(
        self, batch: Batch[_Entry], outputs: list[Any], seconds: float
    ) -> Iterator[Result]:
        self.inference_seconds[batch.key] += seconds
        self._queue.release(batch)
        for (ticket, number, _), output in zip(batch.entries, outputs, strict=True):
            ticket.outputs[number] = output
            yield from self._if_complete(ticket)

    def _if_complete(self, ticket: _Ticket) -> Iterator[Result]:
        if id(ticket) not in self._ended or len(ticket.outputs) < len(ticket.notes):
            return
        _, outcome = self._ended.pop(id(ticket))
        outputs = [ticket.outputs[number] for number in range(len(ticket.notes))]
        value = self._runners[ticket.key].combine(outputs, ticket.notes)
        if not isinstance(value, Outcome):
            yield Result(ticket.key, ticket.position, outcome, value)
        else:
            yield Result(ticket.key, ticket.position, _absent(value, outcome), None)


def _absent(absence: Outcome, reading: Outcome) -> Outcome:
    """Finding nothing in part of a file says nothing of the rest."""
    if reading.status != Status.DAMAGED:
        return absence
    return Outcome(Status.UNREADABLE, f"{reading.reason}, in which {absence.reason}")


def _raise(error: BaseException) -> Iterable[Result]:
    raise error
