"""Planning and stages as Prefect tasks, and a run's summary as artifacts."""

from collections.abc import Callable
from dataclasses import asdict
from typing import Any

from prefect import get_run_logger, task
from prefect.cache_policies import NO_CACHE
from prefect.client.schemas.objects import State

from featcache.extraction.computing import StageResult
from featcache.extraction.execute import run_stage
from featcache.extraction.plan import Plan
from featcache.extraction.preview import reasons
from featcache.extraction.stages import Stage
from featcache.extraction.summary import Summary
from featcache.tasks.artifacts import progress_artifact, publish_table


def _is_passing(_task: Any, _run: Any, state: State[Any]) -> bool:
    """An I/O error may pass. Bad input and bugs do not."""
    error = state.data
    return isinstance(error, OSError) or isinstance(getattr(error, "__cause__", None), OSError)


# The store is the only record of what is done, so Prefect caches and persists nothing.
retried = task(
    cache_policy=NO_CACHE,
    persist_result=False,
    retries=2,
    retry_delay_seconds=[2, 20],
    retry_condition_fn=_is_passing,
)


class Done:
    """A task's result, which Prefect can follow to later tasks but cannot walk through."""

    def __init__(self, value: Any) -> None:
        self.value = value


@retried
def _step(call: Callable[[], Any]) -> Done:
    return Done(call())


def step(name: str, call: Callable[[], Any], after: list[Done]) -> Done:
    """Run `call` now, as a task that is shown as depending on `after`."""
    named: Any = _step.with_options(name=name, task_run_name=lambda: name)
    done: Done = named(call, wait_for=after)
    return done


class StageTasks:
    """Runs stages one after another, each shown as depending on those whose features it reads."""

    def __init__(self) -> None:
        self._planned: list[Done] = []
        self._makers: dict[str, Done] = {}  # by feature key

    def plan(self, make: Callable[[], Plan]) -> Plan:
        self._planned = [step("plan", lambda: _described(make()), [])]
        plan: Plan = self._planned[0].value
        return plan

    def run(self, plan: Plan, stage: Stage) -> StageResult:
        name, reads = ", ".join(plan.names(stage)), (s.inputs.values() for s in stage.specs)
        makers = {self._makers.get(read.key) for each in reads for read in each}
        after = list(filter(None, makers)) or self._planned
        done = step(name, lambda: run_stage(plan, stage, progress_artifact(name)), after)
        self._makers |= {spec.key: done for spec in stage.specs}
        result: StageResult = done.value
        return result


def _described(plan: Plan) -> Plan:
    log = get_run_logger()
    log.info("%s: %s items.", plan.history.name, f"{len(plan.items):,}")
    for name, spec in plan.specs.items():
        log.info("%s: %s.", name, ", ".join(reasons(plan, name, spec)) or "nothing to compute")
    return plan


def publish_summary(summary: Summary) -> None:
    log = get_run_logger()
    for name, counts in summary.features.items():
        log.info("%s: %s.", name, ", ".join(f"{n:,} {word}" for word, n in asdict(counts).items()))
    for note in summary.notes:
        log.warning("%s", note)
    title = f"{summary.dataset}: {summary.items:,} items"
    rows = ({"feature": name, **asdict(each)} for name, each in summary.features.items())
    publish_table("summary", title, rows)
    title = f"{summary.dataset}: {summary.failed_items:,} items failed in this run"
    publish_table("failures", title, map(asdict, summary.failures))
