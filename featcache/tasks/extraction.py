"""Planning and stages as Prefect tasks, and a run's summary as artifacts."""

from collections.abc import Callable
from dataclasses import asdict

from prefect import get_run_logger

from featcache.extraction.computing import StageResult
from featcache.extraction.execute import run_stage
from featcache.extraction.plan import Plan
from featcache.extraction.preview import reasons
from featcache.extraction.stages import Stage
from featcache.extraction.summary import Summary
from featcache.tasks.artifacts import progress_artifact, publish_table
from featcache.tasks.steps import Done, step
from featcache.wording import counted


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
        log.info("%s: %s.", name, counted(asdict(counts)))
    for note in summary.notes:
        log.warning("%s", note)
    title = f"{summary.dataset}: {summary.items:,} items"
    rows = ({"feature": name, **asdict(each)} for name, each in summary.features.items())
    publish_table("summary", title, rows)
    title = f"{summary.dataset}: {summary.failed_items:,} items failed in this run"
    publish_table("failures", title, map(asdict, summary.failures))
