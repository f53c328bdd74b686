"""Running a plan as a flow, on the configured Prefect API or else on an embedded server."""

import contextlib
import os
import secrets
import socket
import subprocess
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from featcache.children import start_child, stop_child
from featcache.errors import FeatcacheError
from featcache.extraction.options import ExtractOptions
from featcache.extraction.plan import Plan
from featcache.extraction.summary import Summary
from featcache.flows.configured import api_is_configured

_START_SECONDS, _STOP_SECONDS = 180, 30


def run_as_flow(plan: Plan) -> Summary:
    # The caller reports progress and errors itself. Prefect's logs still reach its API.
    os.environ.setdefault("PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL", "CRITICAL")
    plan.store.create()
    plan.remember()
    configured = api_is_configured()
    if configured:
        _check_reachable()
    with contextlib.nullcontext() if configured else _embedded_server():
        from featcache.flows.extract import extract_flow, handed_over, rebuild_flow

        flow: Any = extract_flow if isinstance(plan.options, ExtractOptions) else rebuild_flow
        token = handed_over.set(plan)
        try:
            summary: Summary = flow(**plan.options.model_dump(mode="json"))
        finally:
            handed_over.reset(token)
    return replace(summary, seconds=summary.seconds | {"total": plan.elapsed_seconds})


def _check_reachable() -> None:
    from prefect.settings import get_current_settings

    if error := _health_error():
        raise FeatcacheError(
            f"Cannot reach the Prefect API at {get_current_settings().api.url} ({error}). "
            "Start it, or set PREFECT_API_URL to nothing to run without it."
        )


@contextlib.contextmanager
def _embedded_server() -> Iterator[None]:
    """On loopback, behind a password, and gone with this process. Prefect's own temporary
    server is open to every local user and stays behind after a kill."""
    password = f"featcache:{secrets.token_hex(16)}"
    with tempfile.TemporaryFile() as log:
        with socket.create_server(("127.0.0.1", 0)) as listener:
            url, descriptor = f"http://127.0.0.1:{listener.getsockname()[1]}/api", listener.fileno()
            server = start_child(
                "featcache.flows.server",
                str(descriptor),
                keep=[descriptor],
                environment={"PREFECT_SERVER_API_AUTH_STRING": password},
                output=log,
            )
        try:
            from prefect import settings
            from prefect.events.worker import EventsWorker
            from prefect.logging.handlers import APILogHandler

            client: dict[Any, Any] = {
                settings.PREFECT_API_URL: url,
                settings.PREFECT_API_AUTH_STRING: password,
                settings.PREFECT_API_REQUEST_TIMEOUT: _START_SECONDS,
            }
            with settings.temporary_settings(client):
                if error := _health_error():  # waits while the server starts
                    log.seek(0)
                    cause = log.read().decode(errors="replace").strip().rpartition("\n")[2]
                    raise FeatcacheError(
                        f"Prefect's embedded server did not start: {cause or error}"
                    )
                try:
                    yield
                finally:
                    APILogHandler().flush()
                    EventsWorker.drain_all()
        finally:
            with contextlib.suppress(subprocess.TimeoutExpired):
                server.communicate(timeout=_STOP_SECONDS)
            stop_child(server)


def _health_error() -> str | None:
    from prefect import get_client

    with get_client(sync_client=True) as client:
        error = client.api_healthcheck()
    return None if error is None else str(error) or type(error).__name__
