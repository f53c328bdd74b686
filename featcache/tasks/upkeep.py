"""The steps of looking after a store, each with its outcome as a log line and an artifact."""

from dataclasses import asdict

from prefect import get_run_logger

from featcache.extraction import drift
from featcache.features.upkeep import compact as compacting
from featcache.features.upkeep import gc as collecting
from featcache.features.upkeep.verify import Verification
from featcache.tasks.artifacts import publish_table

_MAX_LISTED = 1000


def verify(store: str, repair: bool, recompute: int, device: str) -> Verification:
    found = drift.verify(store, repair=repair, recompute=recompute, device=device)
    outcome = f"{found.rows:,} rows checked; {len(found.damage):,} problems"
    _log(outcome, found.notes)
    publish_table("damage", outcome, map(asdict, found.damage[:_MAX_LISTED]))
    return found


def compact(store: str) -> None:
    merges = compacting.compact(store).features
    outcome = f"{len(merges):,} features compacted"
    _log(outcome, [])
    publish_table("compacted", outcome, ({"feature": k, **asdict(m)} for k, m in merges.items()))


def gc(store: str, delete: bool, grace_seconds: float) -> None:
    found = collecting.gc(store, delete=delete, grace_seconds=grace_seconds)
    outcome = f"{found.files:,} files of {found.size_bytes / 1e6:,.1f} MB"
    outcome += " deleted" if delete else " could be deleted"
    _log(outcome, found.notes)
    publish_table("collected", outcome, ({"kind": k, **asdict(a)} for k, a in found.kinds.items()))


def _log(outcome: str, notes: list[str]) -> None:
    get_run_logger().info("%s.", outcome)
    for note in notes:
        get_run_logger().warning("%s", note)
