"""Each feature's outcomes, size and time, and the items that failed."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from featcache.extraction.preview import sources_of
from featcache.extraction.runs import StageTimes, recorded_stages
from featcache.features.outcomes import FAILED, WITH_VALUE, Status
from featcache.features.snapshot import Snapshot
from featcache.features.spec import FeatureSpec
from featcache.features.status import FeatureStatus, feature_status
from featcache.teachers import TEACHERS, teacher_of
from featcache.teachers.base import Reads

_LISTED = 200
_STAGES = 1000


@dataclass(frozen=True)
class Failure:
    id: str
    status: str
    reason: str
    features: list[str]


@dataclass(frozen=True)
class Coverage:
    features: dict[str, FeatureStatus]
    sources: dict[str, list[str]]  # what each reads
    shares: dict[str, float]  # of the items that were read: with "sound", and with "speech"
    failed: dict[str, int]  # items, by status
    failures: list[Failure]  # the first
    pending: dict[str, int]  # rows, by feature
    inference_seconds: dict[str, float]  # by feature
    shared_seconds: dict[str, float]  # by phase

    @classmethod
    def of(cls, data: Snapshot) -> "Coverage":
        features = {name: feature_status(data[name]) for name in data}
        specs = data.record.bindings
        pending = {n: count for n, f in features.items() if (count := f.outcomes.get("pending"))}
        return cls(
            features,
            {name: _sources(spec, specs) for name, spec in specs.items()},
            _shares(data),
            *_failures(data),
            pending,
            *_seconds(data),
        )


def reads_of(spec: FeatureSpec) -> Reads | None:
    """None for an imported feature, and for a user's own, whose code a report does not run."""
    return teacher_of(spec).reads if spec.teacher in TEACHERS else None


def _sources(spec: FeatureSpec, specs: dict[str, FeatureSpec]) -> list[str]:
    if reads := reads_of(spec):
        return sources_of(spec, reads, specs)
    inherited = {part for read in spec.inputs.values() for part in read.subject.split("+")}
    own = [part for part in spec.subject.split("+") if part not in inherited]
    return ["imported"] if spec.imported else own + sources_of(spec, Reads(), specs)


def _shares(data: Snapshot) -> dict[str, float]:
    shares: dict[str, float] = {}
    for feature in map(data.__getitem__, data):
        if (reads := reads_of(feature.spec)) and reads.sample_rate:
            valued = int(feature.rows.where(*WITH_VALUE).sum())
            sound = valued + int(feature.rows.where(Status.NO_SPEECH).sum())
            if read := sound + int(feature.rows.where(Status.NO_AUDIO).sum()):
                shares.setdefault("sound", sound / read)
                shares |= {"speech": valued / read} if feature.spec.kind == "transcript" else {}
    return shares


def _failures(data: Snapshot) -> tuple[dict[str, int], list[Failure]]:
    """An item counts once, under its gravest status."""
    counts, seen = {}, np.zeros(len(data), bool)
    listed = defaultdict[tuple[int, str, str], list[str]](list)
    for status in (Status.MISSING, *reversed(FAILED)):
        here = np.zeros(len(data), bool)
        for name in data:
            rows, owners = data[name].rows, data.items.owners(data[name].spec.subject)
            positions = np.flatnonzero(rows.where(status))
            here[owners[positions]] = True
            for position in positions[:_LISTED].tolist():
                names = listed[int(owners[position]), status.value, rows.outcome(position).reason]
                names += [name] * (name not in names)
        if count := int((here & ~seen).sum()):
            counts[status.value] = count
        seen |= here
    # Those with a cause of their own come first, because one lost folder would fill the list.
    first = sorted(listed, key=lambda key: key[1] == Status.MISSING)[:_LISTED]
    return counts, [
        Failure(data.items.column("id")[key[0]].as_py(), *key[1:], listed[key]) for key in first
    ]


def _seconds(data: Snapshot) -> tuple[dict[str, float], dict[str, float]]:
    names = {spec.key: name for name, spec in reversed(data.record.bindings.items())}
    total = StageTimes()
    for times in recorded_stages(data.store, _STAGES):
        if names.keys() & times.inference.keys():
            total.add(times)
    inference = {names[key]: seconds for key, seconds in total.inference.items() if key in names}
    return inference, {phase: getattr(total, phase) for phase in ("decoding", "loading", "writing")}
