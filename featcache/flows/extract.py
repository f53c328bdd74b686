"""The extraction flow: a task for each stage, and artifacts for the outcome."""

from typing import Any

from prefect import flow

from featcache.extraction.options import ExtractOptions
from featcache.extraction.plan import Plan
from featcache.extraction.run import run_plan
from featcache.extraction.summary import Summary
from featcache.tasks.extraction import StageTasks, publish_summary
from featcache.validation import validated


@flow(name="featcache-extract", persist_result=False)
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
    retry_failed: bool = False,
    force: list[str] | None = None,
    progress: bool = False,
) -> Summary:
    """Compute whatever the store lacks. The parameters are those of `featcache.extract`."""
    given = {
        key: value for key, value in locals().items() if value is not None and key != "progress"
    }
    plan = Plan(validated(ExtractOptions, given), writing=True, show_progress=progress)
    summary = run_plan(plan, StageTasks().run)
    publish_summary(summary)
    return summary
