"""A stage as a Prefect task, and a run's summary as artifacts."""

import re
import time
from dataclasses import asdict
from typing import Any

from prefect import get_run_logger, task
from prefect.artifacts import (
    create_progress_artifact,
    create_table_artifact,
    update_progress_artifact,
)
from prefect.cache_policies import NO_CACHE
from prefect.client.schemas.objects import State
from prefect.utilities.annotations import quote

from featcache.extraction.execute import StageResult, run_stage
from featcache.extraction.plan import Plan
from featcache.extraction.stages import Stage
from featcache.extraction.summary import Summary

_PROGRESS_EVERY_SECONDS = 10


def _is_passing(_task: Any, _run: Any, state: State[Any]) -> bool:
    """An I/O error may pass. Bad input and bugs do not."""
    error = state.data
    return isinstance(error, OSError) or isinstance(getattr(error, "__cause__", None), OSError)


# The store is the only record of what is done, so Prefect caches and persists nothing.
@task(
    name="stage",
    cache_policy=NO_CACHE,
    persist_result=False,
    retries=2,
    retry_delay_seconds=[2, 20],
    retry_condition_fn=_is_passing,
)
def stage_task(plan: Plan, stage: Stage) -> StageResult:
    artifact: Any = create_progress_artifact(0.0, description=_plain(", ".join(plan.names(stage))))
    last_update = time.monotonic()

    def report(done: int, total: int) -> None:
        nonlocal last_update
        if done == total or time.monotonic() - last_update > _PROGRESS_EVERY_SECONDS:
            last_update = time.monotonic()
            try:
                update_progress_artifact(artifact, 100 * done / total)
            except Exception as error:  # hours of extraction outweigh a progress bar
                get_run_logger().warning("Could not report progress: %s", error)

    return run_stage(plan, stage, report)


class StageTasks:
    """Runs stages one after another, each shown as depending on the one before."""

    def __init__(self) -> None:
        self._before: list[Any] = []

    def run(self, plan: Plan, stage: Stage) -> StageResult:
        named: Any = stage_task.with_options(name=", ".join(plan.names(stage)))
        # Quoted, or Prefect would walk through every item of the dataset.
        result: StageResult = named(quote(plan), quote(stage), wait_for=self._before)
        self._before = [result]
        return result


def publish_summary(summary: Summary) -> None:
    counts = [{"feature": _plain(name), **asdict(each)} for name, each in summary.features.items()]
    get_run_logger().info("%s: %s; seconds: %s", summary.dataset, summary.features, summary.seconds)
    create_table_artifact(counts, key="featcache-summary", description=_plain(summary.dataset))
    if summary.failures:
        rows = [{k: _plain(str(v)) for k, v in asdict(each).items()} for each in summary.failures]
        create_table_artifact(rows, key="featcache-failures", description=_plain(summary.dataset))


def _plain(text: str) -> str:
    """Prefect renders artifacts as Markdown; file names must stay text."""
    return re.sub(r"([\\`*\[\]<>|#!~&])", r"\\\1", text)
