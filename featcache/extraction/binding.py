"""Recording a run in its dataset's history, which decides what each name stands for."""

from collections.abc import Iterator, Mapping

from featcache.extraction.options import RebuildOptions
from featcache.extraction.plan import Plan
from featcache.extraction.rebuild import leader_of
from featcache.features.catalog import Entry
from featcache.features.index import Rows
from featcache.features.items import ItemTable
from featcache.features.outcomes import NOT_STORED, WITH_VALUE
from featcache.features.spec import FeatureSpec


def announce(plan: Plan) -> str:
    """Say what is being built, so that it can be resumed and is not collected as garbage.
    Returns the name of the dataset's table."""
    if plan.share and not plan.waiting:
        return ""
    table = plan.history.save_table(
        ItemTable(plan.order.listing.table) if plan.share else plan.items
    )
    if plan.order.on_saved:
        plan.order.on_saved(table)
    if plan.waiting:
        plan.history.add(_entry(plan, table, plan.order.recipe.name, plan.specs, complete=False))
    return table


def bind(plan: Plan, table: str, rows: Mapping[str, Rows]) -> list[str]:
    """Changed features take over their names together, so that `clip_text` never has another
    model than `clip`. Returns why they cannot yet."""
    bound = plan.history.bindings()
    changed = {n: bound[n] for n, new in plan.specs.items() if bound.get(n, new).key != new.key}
    notes = [note for name, old in changed.items() if (note := _lacks(plan, name, old, rows))]
    ready = {name: spec for name, spec in plan.specs.items() if not (notes and name in changed)}
    own = plan.order.recipe.name
    if own is None and isinstance(plan.options, RebuildOptions) and not notes:  # recipes follow it
        notes = list(_move_recipes(plan, table, changed))
    plan.history.add(_entry(plan, table, own, ready, complete=True))
    return notes


def _move_recipes(plan: Plan, table: str, changed: Mapping[str, FeatureSpec]) -> Iterator[str]:
    """Those that had the old features. Says which could not follow."""
    for recipe in dict.fromkeys(entry.recipe for entry in plan.history.entries if entry.recipe):
        theirs = plan.history.bindings(recipe)
        moved = {
            name: plan.specs[name].model_copy(update={"stated": theirs[name].stated})
            for name, old in changed.items()
            if name in theirs and theirs[name].key == old.key
        }
        now = theirs | moved
        if any(leader_of(theirs[n], theirs) and not leader_of(now[n], now) for n in theirs):
            yield (
                f"The recipe {recipe} keeps its features, because only some of those that share "
                f"a model were rebuilt. To change them, rebuild with --recipe {recipe}."
            )
        elif moved:
            plan.history.add(_entry(plan, table, recipe, moved, complete=True))


def _lacks(plan: Plan, name: str, old: FeatureSpec, rows: Mapping[str, Rows]) -> str | None:
    """A name stays with its old feature while that has values that the new one lacks."""
    new = plan.specs[name]
    lacking = rows[new.key].where(*NOT_STORED)
    if new.per_caption != old.per_caption or not lacking.any():
        return None
    if not (count := (lacking & plan.rows(old).where(*WITH_VALUE)).sum()):
        return None
    return (
        f"{name} still names the earlier feature, which has {count:,} values that the new "
        "one lacks. Restore those files or remove those items, and run again."
    )


def _entry(
    plan: Plan, table: str, recipe: str | None, bindings: dict[str, FeatureSpec], complete: bool
) -> Entry:
    return Entry(
        dataset=plan.history.name,
        source=plan.inventory.source,
        given=plan.order.given,
        table=table,
        recipe=recipe,
        bindings=bindings,
        complete=complete,
    )
