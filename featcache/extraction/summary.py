"""What a run did, judged from the store."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from featcache.extraction.computing import StageResult
from featcache.extraction.plan import Plan
from featcache.features.index import Rows
from featcache.features.joins import first_matches
from featcache.features.outcomes import ABSENT, FAILED, NOT_STORED, Status

_MAX_LISTED = 1000


@dataclass(frozen=True)
class Counts:
    """Of distinct contents. Each is in exactly one of the four."""

    computed: int  # values made by this run
    cached: int  # values that were there already
    absent: int  # no video, no audio or no speech
    failed: int  # damaged, unreadable or missing, in this run or an earlier one


@dataclass(frozen=True)
class Failure:
    id: str
    feature: str
    status: str
    reason: str
    in_this_run: bool


@dataclass(frozen=True)
class Summary:
    dataset: str
    store: str
    items: int
    features: dict[str, Counts]
    failures: list[Failure]  # the first 1,000, this run's first
    failed_items: int  # in this run
    seconds: dict[str, float]
    notes: list[str]

    def excess(self, max_failed_percent: float) -> str | None:
        """A complaint, if more of the items failed in this run."""
        if 100 * self.failed_items <= max_failed_percent * self.items:
            return None
        return (
            f"{self.failed_items:,} of {self.items:,} items failed, which is more than "
            f"--max-failed ({max_failed_percent:g} %)."
        )


def summarise(
    plan: Plan,
    rows: dict[str, Rows],
    results: Sequence[StageResult],
    notes: list[str],
) -> Summary:
    written = {key: positions for result in results for key, positions in result.written.items()}
    faults = {at: fault for result in results for at, fault in result.faults.items()}
    features, failures = {}, list[Failure]()
    failed_items = np.zeros(len(plan.items), bool)
    for name, spec in plan.specs.items():
        now, distinct = rows[spec.key], plan.inventory.distinct(spec.subject)
        fingerprints, owners = (
            plan.items.fingerprints(spec.subject),
            plan.items.owners(spec.subject),
        )
        fresh = now.where(*NOT_STORED)
        if len(made := written.get(spec.key, ())):
            fresh |= first_matches(fingerprints, fingerprints.take(made)) >= 0
        # A retried stage reports only its last try.
        fresh |= plan.work[spec.key].rows.where(Status.PENDING)
        ok, failed = now.where(Status.OK), now.where(*FAILED, *NOT_STORED)
        masks = (ok & fresh, ok & ~fresh, now.where(*ABSENT), failed)
        features[name] = Counts(*(int((mask & distinct).sum()) for mask in masks))
        failed_items[owners[failed & fresh]] = True
        listed = np.concatenate([np.flatnonzero(failed & fresh), np.flatnonzero(failed & ~fresh)])
        for position in listed[:_MAX_LISTED].tolist():
            item = plan.items[owners[position]]
            status, reason = now.outcome(position)
            if status in NOT_STORED and spec.of_media and item.path in plan.inventory.faults:
                status, reason = Status.MISSING, plan.inventory.faults[item.path]
            elif status in NOT_STORED:
                reason = faults.get((spec.key, position), reason)
            failures.append(Failure(item.id, name, status.value, reason, bool(fresh[position])))
    spent = {
        "loading": sum(result.times.loading for result in results),
        "decoding": sum(result.times.decoding for result in results),
        "inference": sum(sum(result.times.inference.values()) for result in results),
        "writing": sum(result.times.writing for result in results),
        "total": plan.elapsed_seconds,
    }
    return Summary(
        dataset=plan.history.name,
        store=str(plan.store.root),
        items=len(plan.items),
        features=features,
        failures=sorted(failures, key=lambda failure: not failure.in_this_run)[:_MAX_LISTED],
        failed_items=int(failed_items.sum()),
        seconds={phase: round(float(value), 2) for phase, value in spent.items()},
        notes=notes,
    )
