"""Running one stage, in this process or on the plan's cluster."""

import contextlib
from collections.abc import Callable

import pyarrow as pa

from featcache.extraction.commits import Committer
from featcache.extraction.computing import StageResult, compute
from featcache.extraction.models import Models
from featcache.extraction.plan import Plan
from featcache.extraction.runs import record_stage
from featcache.extraction.shards import Shard, rows_of
from featcache.extraction.stages import Stage
from featcache.features.outcomes import Status
from featcache.progress import Advance, progress_bar


def run_stage(
    plan: Plan, stage: Stage, on_progress: Advance = lambda done, of: None
) -> StageResult:
    """Compute what the stage's features lack now, so a second call resumes the first."""
    shard = _look_up(plan, stage)
    total, shown = shard.size, 0
    if not total:
        return StageResult()
    pa.default_memory_pool().release_unused()  # what looking up a large dataset left over
    with progress_bar(", ".join(plan.names(stage)), plan.show_progress) as show:

        def advance(done: int) -> None:
            nonlocal shown
            if done > shown or not done:
                shown = done
                show(done, total)
                on_progress(done, total)

        show(0, total)
        result = (plan.cluster.compute if plan.cluster else _compute_here)(shard, advance)
    record_stage(plan.store, result.times)
    return result


def _compute_here(shard: Shard, advance: Callable[[int], None]) -> StageResult:
    with contextlib.closing(Models(shard)) as models:
        advance(0)  # the pace counts from here
        return compute(shard, models, Committer(shard), advance)


def _look_up(plan: Plan, stage: Stage) -> Shard:
    specs, todo = {spec.key: spec for spec in stage.specs}, {}
    rows = rows_of(plan.store, specs, plan.items)
    for key, spec in specs.items():
        wanted = plan.wanted(spec, rows[key])
        for read in spec.inputs.values():
            at = plan.items.aligned(spec.subject, read.subject)
            wanted &= ~rows[read.key].where(Status.PENDING)[at]
        if wanted.any():
            todo[key] = wanted
    specs, signatures = {key: specs[key] for key in todo}, plan.inventory.signatures
    return Shard.chosen(plan.store, specs, plan.items, todo, signatures, plan.options.device, rows)
