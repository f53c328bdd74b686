"""A whole extraction: announce it, run its stages, and bind the names."""

import logging
from collections.abc import Callable

from featcache.errors import StoreError
from featcache.extraction.execute import StageResult, run_stage
from featcache.extraction.plan import Plan
from featcache.extraction.space import space_warnings
from featcache.extraction.stages import Stage
from featcache.extraction.summary import Summary, summarise
from featcache.features.catalog import Entry
from featcache.features.index import Rows
from featcache.features.outcomes import NOT_STORED, WITH_VALUE
from featcache.features.spec import FeatureSpec


def run_plan(plan: Plan, run: Callable[[Plan, Stage], StageResult] = run_stage) -> Summary:
    """`run` computes one stage: a plain call by default, or a Prefect task."""
    plan.check_ready()
    for warning in space_warnings(plan):
        logging.getLogger("featcache").warning(warning)
    try:
        plan.store.create()
        plan.remember()
        table = plan.history.save_table(plan.items)
        if plan.stages:
            plan.history.add(_entry(plan, table, plan.specs, complete=False))
        results = [run(plan, stage) for stage in plan.stages]
        rows = {
            s.key: plan.rows(s) if results else plan.work[s.key].rows for s in plan.specs.values()
        }
        blocked = _blocked_takeovers(plan, rows)
        ready = {name: spec for name, spec in plan.specs.items() if name not in blocked}
        plan.history.add(_entry(plan, table, ready, complete=True))
    except OSError as error:
        raise StoreError(
            f"{error}. What was committed is safe; put that right and run again."
        ) from error
    return summarise(plan, rows, results, [*blocked.values(), *_notes(plan)])


def _entry(plan: Plan, table: str, bindings: dict[str, FeatureSpec], complete: bool) -> Entry:
    return Entry(
        dataset=plan.history.name,
        source=plan.inventory.source,
        table=table,
        recipe=plan.recipe_name,
        bindings=bindings,
        complete=complete,
    )


def _blocked_takeovers(plan: Plan, rows: dict[str, Rows]) -> dict[str, str]:
    """A name stays with its old feature while that has values that the new one still lacks."""
    notes = {}
    for name, old in plan.history.bindings().items():
        new = plan.specs.get(name)
        if new is None or new.key == old.key or new.per_caption != old.per_caption:
            continue
        lacking = rows[new.key].where(*NOT_STORED)
        if lacking.any() and (count := (lacking & plan.rows(old).where(*WITH_VALUE)).sum()):
            notes[name] = (
                f"{name} still names the earlier feature, which has {count:,} values that the new "
                "one lacks. Restore those files or remove those items, and run again."
            )
    return notes


def _notes(plan: Plan) -> list[str]:
    notes = plan.notes
    known = plan.items.fingerprints("media").is_valid().to_numpy(zero_copy_only=False)
    if gone := (known & ~plan.inventory.available).sum():
        notes.append(f"{gone:,} items have lost their files; the features made from them are kept.")
    return notes
