"""A plan in a user's terms: what would run, why, and at what cost."""

import contextlib
import statistics
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pyarrow.compute as pc

from featcache.extraction.plan import Plan
from featcache.extraction.runs import past_seconds_per_row
from featcache.extraction.space import space_warnings
from featcache.extraction.stages import gpu_memory_bytes, usable_cores
from featcache.features.outcomes import ABSENT, FAILED, Status
from featcache.features.spec import FeatureSpec
from featcache.media.process import DecoderProcess
from featcache.media.requests import PassingFault, Report, Request, Span
from featcache.teachers import teacher_of
from featcache.teachers.base import CAPTIONS_ROLE, Reads

# Round figures for a store that has no earlier run to go by.
_CORE_FLOPS, _GPU_FLOPS = 3e11, 5e13
_START_SECONDS = 3.0
_SAMPLE_FILES = 4


@dataclass(frozen=True)
class FeaturePreview:
    key: str
    reads: list[str]  # "frames", "sound", "captions", "text", "id" and the names of features
    compute: int  # counts are of distinct contents
    cached: int
    absent: int
    failed: int
    why: list[str]
    estimated_bytes: int
    estimated_seconds: float


@dataclass(frozen=True)
class Preview:
    dataset: str
    items: int
    missing: int
    features: dict[str, FeaturePreview]
    stages: list[list[str]]
    stage_memory_bytes: list[int]  # at most
    notes: list[str]
    estimated_bytes: int
    estimated_seconds: float


def preview(plan: Plan) -> Preview:
    past = past_seconds_per_row(plan.store)
    features = {name: _feature(plan, name, spec, past) for name, spec in plan.specs.items()}
    distinct = {feature.key: feature for feature in features.values()}.values()
    seconds = sum(f.estimated_seconds for f in distinct) + _START_SECONDS * len(plan.stages)
    size_bytes = sum(feature.estimated_bytes for feature in distinct)
    return Preview(
        dataset=plan.history.name,
        items=len(plan.items),
        missing=int((~plan.inventory.available).sum()),
        features=features,
        stages=[plan.names(stage) for stage in plan.stages],
        stage_memory_bytes=[stage.memory_bytes for stage in plan.stages],
        notes=plan.notes + space_warnings(plan, {f.key: f.estimated_bytes for f in distinct}),
        estimated_bytes=size_bytes,
        estimated_seconds=round(seconds, 1),
    )


def _feature(plan: Plan, name: str, spec: FeatureSpec, past: dict[str, float]) -> FeaturePreview:
    work, teacher = plan.work[spec.key], teacher_of(spec)
    kept, count = plan.inventory.distinct(spec.subject) & ~work.todo, int(work.todo.sum())
    audio_seconds, decode_seconds = _sample(plan, spec) if count and teacher.reads.media else (0, 0)
    cost = teacher.cost(spec.weights, audio_seconds)
    cores = usable_cores()
    rate = _GPU_FLOPS if count and gpu_memory_bytes(plan.options.device) else _CORE_FLOPS * cores
    seconds = past.get(spec.key, cost.flops / rate + decode_seconds / cores)
    return FeaturePreview(
        key=spec.key,
        reads=sources_of(spec, teacher.reads, plan.specs),
        compute=count,
        cached=int((kept & work.rows.where(Status.OK)).sum()),
        absent=int((kept & work.rows.where(*ABSENT)).sum()),
        failed=int((kept & work.rows.where(*FAILED)).sum()),
        why=reasons(plan, name, spec),
        estimated_bytes=round(count * cost.stored_bytes),
        estimated_seconds=round(count * seconds, 1),
    )


def sources_of(spec: FeatureSpec, reads: Reads, specs: Mapping[str, FeatureSpec]) -> list[str]:
    names = {each.key: name for name, each in reversed(list(specs.items()))}
    own = {
        "frames": reads.frames,
        "sound": reads.sample_rate,
        "captions": reads.captions and CAPTIONS_ROLE not in spec.inputs,
        "text": reads.text,
        "id": reads.id,
    }
    return [
        *filter(own.get, own),
        *(names.get(read.key, role) for role, read in spec.inputs.items()),
    ]


def reasons(plan: Plan, name: str, spec: FeatureSpec) -> list[str]:
    """Such as ["5 new", "2 edited", "language changed from auto to en"]."""
    work, old_items = plan.work[spec.key], plan.history.current_table
    old_spec = plan.history.bindings().get(name)
    changes = spec.changes_from(old_spec) if old_spec and old_spec.key != spec.key else []
    pending = work.rows.where(Status.PENDING)
    todo, again = work.todo & pending, work.todo & ~pending
    seen = known = np.zeros(len(todo), bool)
    if old_items is not None and old_spec is not None and todo.any():
        contents = (items.fingerprints(spec.subject) for items in (plan.items, old_items))
        seen = np.asarray(pc.is_in(*contents))
        if spec.of_media:
            known = np.asarray(pc.is_in(plan.items.table["id"], old_items.table["id"]))
            known = known[plan.items.owners(spec.subject)]
    masks = {
        "new": todo & ~seen & ~known,
        "edited": todo & ~seen & known,
        "unfinished": todo & seen & (not changes),
        "retried": again & work.rows.where(*FAILED),
        "forced": again & ~work.rows.where(*FAILED),
    }
    return [f"{mask.sum():,} {word}" for word, mask in masks.items() if mask.any()] + changes


def _sample(plan: Plan, spec: FeatureSpec) -> tuple[float, float]:
    """The mean length of sound, and the mean seconds to decode the frames, of a few files."""
    positions, frames = np.flatnonzero(plan.work[spec.key].todo), teacher_of(spec).reads.frames
    chosen = positions[:: -(-len(positions) // _SAMPLE_FILES)]
    lengths = []
    with contextlib.closing(DecoderProcess()) as decoder:
        for item in (plan.items[position] for position in chosen):
            span = Span(item.start_seconds, item.end_seconds)
            with contextlib.suppress(PassingFault):
                for piece in decoder.decode(
                    Request(item.path, (frames,) if frames else (), span=span)
                ):
                    if isinstance(piece, Report):
                        end = min(piece.audio_seconds, span.end or np.inf)
                        lengths.append(max(0.0, end - (span.start or 0)))
    return statistics.fmean(lengths or [0]), decoder.cpu_seconds / len(chosen)
