"""A Prefect server on loopback, behind a password, and gone with this process.

Prefect's own temporary server is open to every local user, and stays behind after a kill.
"""

import contextlib
import secrets
import socket
import subprocess
import tempfile
from collections.abc import Iterator
from typing import Any, NamedTuple

from featcache.children import start_child, stop_child
from featcache.errors import FeatcacheError, InputError

_START_SECONDS, _STOP_SECONDS = 180, 30


def new_password() -> str:
    return f"featcache:{secrets.token_hex(16)}"


class LocalServer(NamedTuple):
    url: str
    process: subprocess.Popen[bytes]


@contextlib.contextmanager
def local_server(password: str, port: int = 0, full: bool = False) -> Iterator[LocalServer]:
    """Prefect's client uses it inside the block. Only a `full` one has schedules and the UI."""
    with tempfile.TemporaryFile() as log:
        try:
            listener = socket.create_server(("127.0.0.1", port))
        except (OSError, OverflowError) as error:
            raise InputError(
                f"Cannot listen on port {port}: {error}. Try another --port."
            ) from None
        with listener:
            url, descriptor = f"http://127.0.0.1:{listener.getsockname()[1]}/api", listener.fileno()
            process = start_child(
                "featcache.flows.server",
                str(descriptor),
                "full" if full else "ephemeral",
                keep=[descriptor],
                environment={"PREFECT_SERVER_API_AUTH_STRING": password, "PREFECT_API_URL": url},
                output=log,
            )
        with ending(process):
            from prefect import settings
            from prefect.events.worker import EventsWorker
            from prefect.logging.handlers import APILogHandler

            client: dict[Any, Any] = {
                settings.PREFECT_API_URL: url,
                settings.PREFECT_API_AUTH_STRING: password,
                settings.PREFECT_API_REQUEST_TIMEOUT: _START_SECONDS,
            }
            with settings.temporary_settings(client):
                if fault := health_error():  # waits while the server starts
                    log.seek(0)
                    cause = log.read().decode(errors="replace").strip().rpartition("\n")[2]
                    raise FeatcacheError(f"Prefect's server did not start: {cause or fault}")
                try:
                    yield LocalServer(url, process)
                finally:
                    APILogHandler().flush()
                    EventsWorker.drain_all()


@contextlib.contextmanager
def ending(child: subprocess.Popen[bytes]) -> Iterator[None]:
    """After the block the child is given time to leave in good order."""
    try:
        yield
    finally:
        with contextlib.suppress(subprocess.TimeoutExpired):
            child.communicate(timeout=_STOP_SECONDS)
        stop_child(child)


def health_error() -> str | None:
    from prefect import get_client

    with get_client(sync_client=True) as client:
        error = client.api_healthcheck()
    return None if error is None else str(error) or type(error).__name__
