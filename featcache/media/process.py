"""A long-lived decoder in a child process, so that a crash or a hang costs one item."""

import contextlib
import os
import signal
import socket
from collections.abc import Iterator
from typing import NamedTuple

from featcache.children import start_child, stop_child
from featcache.errors import FeatcacheError
from featcache.features.outcomes import Outcome, Status
from featcache.media import channel
from featcache.media.requests import PassingFault, Piece, Report, Request, Restart

STALL_SECONDS = 60.0  # without one packet read or decoded
_START_SECONDS = 300.0
_CRASH_SIGNALS = (signal.SIGSEGV, signal.SIGABRT, signal.SIGBUS, signal.SIGFPE, signal.SIGILL)


class Alive(NamedTuple):
    """The child is still getting on."""


class Finished(NamedTuple):
    result: Report | Exception
    cpu_seconds: float


class _BrokeError(Exception):
    """The decoder crashed or stalled on the file."""


class DecoderProcess:
    """It works on one request at a time, so whatever breaks it is that request's doing."""

    def __init__(self) -> None:
        self.cpu_seconds = 0.0
        self._closed = False
        self._start()

    def _start(self) -> None:
        self._connection, theirs = socket.socketpair()
        with theirs:
            theirs.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 2**20)
            descriptor = theirs.fileno()
            self._child = start_child("featcache.media.worker", str(descriptor), keep=[descriptor])
        self._ready = False

    def close(self) -> None:
        """May be called from another thread, to end a request that is under way."""
        self._closed = True
        stop_child(self._child)
        self._connection.close()

    def decode(self, request: Request) -> Iterator[Piece]:
        """As `decode.decode`, with a second try. Breaking the decoder twice is unreadable."""
        faults: list[Exception] = []
        for _ in range(2):
            try:
                yield from self._attempt(request)
                return
            except (_BrokeError, PassingFault) as fault:
                faults.append(fault)
                yield Restart()
        if not all(isinstance(fault, _BrokeError) for fault in faults):
            raise PassingFault(str(faults[-1]))
        outcome = Outcome(Status.UNREADABLE, f"{faults[-1]}, twice")
        yield Report(outcome, outcome)

    def duration(self, path: bytes) -> float:
        """The seconds that the file's header declares, or 0."""
        with contextlib.suppress(_BrokeError, PassingFault):
            (report,) = self._attempt(Request(os.fsdecode(path), header_only=True))
            return report.declared_seconds if isinstance(report, Report) else 0
        return 0

    def _attempt(self, request: Request) -> Iterator[Piece]:
        try:
            if not self._ready:
                self._connection.settimeout(_START_SECONDS)
                channel.receive(self._connection)
                self._ready = True
            self._connection.settimeout(STALL_SECONDS)
            channel.send(self._connection, request)
            while not isinstance(message := channel.receive(self._connection), Finished):
                if not isinstance(message, Alive):
                    yield message
        except (EOFError, OSError) as error:
            raise self._replace_child(stalled=isinstance(error, TimeoutError)) from None
        self.cpu_seconds += message.cpu_seconds
        if isinstance(message.result, Exception):
            raise message.result
        yield message.result

    def _replace_child(self, stalled: bool) -> Exception:
        """Start a new child, and say what became of the old one."""
        status, was_ready = stop_child(self._child), self._ready
        self._connection.close()
        if self._closed:
            return FeatcacheError("The decoder was closed.")
        if not was_ready and (stalled or status >= 0):
            return FeatcacheError(
                "A decoder process could not start. Check that `import av` works."
            )
        self._start()
        if stalled:
            return _BrokeError(f"the decoder stalled for {STALL_SECONDS:g} s")
        if -status in _CRASH_SIGNALS:
            return _BrokeError(f"the decoder crashed with {signal.Signals(-status).name}")
        return PassingFault("the decoder process was killed, perhaps for lack of memory")
