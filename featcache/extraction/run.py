"""A whole extraction: announce it, run its stages, and bind the names."""

import contextlib
import logging
from collections.abc import Callable, Iterator
from dataclasses import replace

from featcache.errors import StoreError
from featcache.extraction.arrays import ArrayTask
from featcache.extraction.binding import announce, bind
from featcache.extraction.computing import StageResult
from featcache.extraction.execute import run_stage
from featcache.extraction.options import RunOptions
from featcache.extraction.plan import Plan
from featcache.extraction.space import space_warnings
from featcache.extraction.stages import Stage
from featcache.extraction.summary import Summary, summarise
from featcache.features.running import running
from featcache.features.store import Store

RunStage = Callable[[Plan, Stage], StageResult]


@contextlib.contextmanager
def planned(options: RunOptions, show_progress: bool) -> Iterator[Plan]:
    """A plan to run inside the block. Any cluster that it starts ends with the block."""
    with (
        running(Store.at(options.store), "extract"),
        contextlib.closing(Plan(options, writing=True, show_progress=show_progress)) as plan,
    ):
        yield plan


def run_plan(plan: Plan, run: RunStage = run_stage) -> Summary:
    """`run` computes one stage: a plain call by default, or a Prefect task."""
    plan.check_ready()
    try:
        plan.store.create()
        with running(plan.store, "extract"):
            if plan.options.backend:
                plan.store.remember_backend(plan.options.backend)
            plan.remember()
            return _run_share(plan, run) if plan.share else _run(plan, run)
    except OSError as error:
        raise StoreError(
            f"{error}. What was committed is safe; put that right and run again."
        ) from error


def _run(plan: Plan, run: RunStage) -> Summary:
    table = announce(plan)
    for warning in space_warnings(plan):
        logging.getLogger("featcache").warning(warning)
    results = [run(plan, stage) for stage in plan.stages]
    plan.close()  # a queue's jobs go back as early as they can
    rows = {s.key: plan.rows(s) if results else plan.work[s.key].rows for s in plan.specs.values()}
    notes = [] if plan.share else bind(plan, table, rows)
    return summarise(plan, rows, results, [*notes, *_notes(plan)])


def _run_share(plan: Plan, run: RunStage) -> Summary:
    """The last task of a job array to finish runs once over the whole, which binds the names."""
    task = ArrayTask(plan)
    task.start()
    summary = _run(plan, run)
    if waiting := task.finish():
        note = (
            f"The dataset will be complete when its other tasks are; {waiting:,} still to finish."
        )
        return replace(summary, notes=[*summary.notes, note])
    rest = {"shard": None, "force": (), "retry_failed": False}
    with planned(plan.options.model_copy(update=rest), plan.show_progress) as whole_plan:
        whole = run_plan(whole_plan, run)
    task.clear()
    note = f"This task finished last, and completed the dataset of {whole.items:,} items."
    return replace(summary, notes=[*dict.fromkeys([*summary.notes, *whole.notes]), note])


def _notes(plan: Plan) -> list[str]:
    notes = plan.notes
    known = plan.items.fingerprints("media").is_valid().to_numpy(zero_copy_only=False)
    if gone := (known & ~plan.inventory.available).sum():
        notes.append(f"{gone:,} items have lost their files; the features made from them are kept.")
    return notes
