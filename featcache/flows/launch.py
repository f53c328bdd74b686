"""Running a plan as a flow, on the configured Prefect API or else on an embedded server."""

import contextlib
import os
from dataclasses import replace
from typing import Any

from featcache.errors import FeatcacheError
from featcache.extraction.options import ExtractOptions
from featcache.extraction.plan import Plan
from featcache.extraction.summary import Summary
from featcache.flows.configured import api_is_configured
from featcache.flows.local import health_error, local_server, new_password


def run_as_flow(plan: Plan) -> Summary:
    # The caller reports progress and errors itself. Prefect's logs still reach its API.
    os.environ.setdefault("PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL", "CRITICAL")
    plan.store.create()
    plan.remember()
    configured = api_is_configured()
    if configured:
        _check_reachable()
    with contextlib.nullcontext() if configured else local_server(new_password()):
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

    if error := health_error():
        raise FeatcacheError(
            f"Cannot reach the Prefect API at {get_current_settings().api.url} ({error}). "
            "Start it, or set PREFECT_API_URL to nothing to run without it."
        )
