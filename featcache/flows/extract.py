"""The flows that compute features: a task for the plan and for each stage, and artifacts."""

import contextlib
from contextvars import ContextVar
from typing import Any

from prefect import flow

from featcache.extraction.options import ExtractOptions, RebuildOptions, RunOptions
from featcache.extraction.plan import Plan
from featcache.extraction.run import planned, run_plan
from featcache.extraction.summary import Summary
from featcache.tasks.artifacts import logs_to_prefect
from featcache.tasks.extraction import StageTasks, publish_summary
from featcache.validation import validated

# A caller that has planned in order to learn whether a flow is needed hands its plan over.
handed_over: ContextVar[Plan | None] = ContextVar("plan", default=None)


class TooManyFailuresError(Exception):
    """Marks the flow run as failed, so that an operator's alerts fire."""


@flow(name="featcache-extract", flow_run_name="extract {source}", persist_result=False)
def extract_flow(
    source: str,
    store: str,
    features: list[str] | None = None,
    recipe: str | None = None,
    settings: dict[str, Any] | None = None,
    media: str | None = None,
    name: str | None = None,
    class_prompt: str | None = None,
    device: str = "auto",
    backend: str | None = None,
    cluster: str | None = None,
    shard: str | None = None,
    retry_failed: bool = False,
    force: list[str] | None = None,
    max_failed: float | None = None,
    progress: bool = False,
) -> Summary:
    """Compute whatever the store lacks. The parameters are those of `featcache.extract`; the run
    fails at its end if more than `max_failed` percent of the items failed in it."""
    return _run(ExtractOptions, dict(locals()))


@flow(name="featcache-rebuild", flow_run_name="rebuild {store}", persist_result=False)
def rebuild_flow(
    store: str,
    features: list[str] | None = None,
    recipe: str | None = None,
    settings: dict[str, Any] | None = None,
    name: str | None = None,
    device: str = "auto",
    backend: str | None = None,
    cluster: str | None = None,
    shard: str | None = None,
    retry_failed: bool = False,
    force: list[str] | None = None,
    max_failed: float | None = None,
    progress: bool = False,
) -> Summary:
    """Build changed features beside the old ones, which keep their names until then. The
    parameters are those of `featcache.rebuild`."""
    return _run(RebuildOptions, dict(locals()))


def _run(kind: type[RunOptions], given: dict[str, Any]) -> Summary:
    progress, limit = given.pop("progress"), given.pop("max_failed")
    options = validated(kind, {key: value for key, value in given.items() if value is not None})
    with logs_to_prefect(), contextlib.ExitStack() as stack:
        tasks = StageTasks()
        plan = tasks.plan(
            lambda: handed_over.get() or stack.enter_context(planned(options, progress))
        )
        summary = run_plan(plan, tasks.run)
    publish_summary(summary)
    if limit is not None and (excess := summary.excess(limit)):
        raise TooManyFailuresError(excess)
    return summary
