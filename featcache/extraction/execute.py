"""Running one stage in this process."""

import contextlib
import os
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from featcache.extraction.commits import Committer
from featcache.extraction.jobs import Job, Reader
from featcache.extraction.plan import Plan
from featcache.extraction.readers import Inputs
from featcache.extraction.runs import StageTimes, record_stage
from featcache.extraction.stages import Stage, usable_cores
from featcache.features.index import Rows, list_commits
from featcache.features.outcomes import Status
from featcache.features.spec import FeatureSpec
from featcache.features.values import Array
from featcache.media.process import DecoderProcess
from featcache.progress import Advance, progress_bar

_MAX_DECODERS = 32
_MAX_THREADS_A_DECODER = 8


@dataclass
class StageResult:
    written: dict[str, list[int]] = field(default_factory=dict)  # positions, by feature key
    faults: dict[tuple[str, int], str] = field(default_factory=dict)  # by key and position
    times: StageTimes = field(default_factory=StageTimes)


def run_stage(
    plan: Plan, stage: Stage, on_progress: Advance = lambda done, of: None
) -> StageResult:
    """Compute what the stage's features lack now, so a second call resumes the first."""
    started = time.perf_counter()
    rows, todo = _look_up(plan, stage)
    specs = {spec.key: spec for spec in stage.specs if todo[spec.key].any()}
    if not specs:
        return StageResult()
    total, done = sum(int(todo[key].sum()) for key in specs), 0
    label = ", ".join(plan.names(stage))
    with contextlib.ExitStack() as stack:
        decoders: list[DecoderProcess] = []
        if stage.reads_media:  # they start up while the models load
            files = int(np.any([todo[key] for key in specs], axis=0).sum())
            for _ in range(min(usable_cores(), _MAX_DECODERS, files)):
                decoders.append(stack.enter_context(contextlib.closing(DecoderProcess())))
        show = stack.enter_context(progress_bar(label, plan.show_progress))
        show(0, total)

        if os.path.exists("/sys/kernel/mm/transparent_hugepage"):  # read as torch is imported
            os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")  # huge pages speed up the products
        from featcache.backbones.compute import choose_device, true_float32
        from featcache.extraction.lanes import Lanes
        from featcache.extraction.pipeline import Pipeline
        from featcache.teachers.precision import load_runner

        device = choose_device(plan.options.device)
        stack.enter_context(true_float32())
        runners = {key: load_runner(plan.store, spec, device) for key, spec in specs.items()}
        loaded = time.perf_counter()
        lanes = Lanes.on(device, any(runner.one_lane for runner in runners.values()))
        committer = Committer(plan, specs, rows)
        pipeline = Pipeline(runners, lanes)
        # On the way out, however it comes: stop, save what is finished, then wait for the threads.
        stack.enter_context(lanes.sharing_threads())
        stack.callback(pipeline.join)
        for decoder in decoders:
            stack.callback(decoder.close)
        stack.callback(committer.commit)
        stack.callback(pipeline.stop)
        show(0, total)
        jobs = _media_jobs(plan, todo) if decoders else _stored_jobs(plan, specs, todo)
        for results in pipeline.run(jobs, _readers(Inputs(plan, specs, rows), decoders)):
            for result in results:
                committer.add(result)
            committer.commit_if_due()
            if results:
                done += len(results)
                show(done, total)
                on_progress(done, total)
    times = StageTimes(
        loading=loaded - started,
        decoding=sum(decoder.cpu_seconds for decoder in decoders),
        writing=committer.seconds,
        running=time.perf_counter() - loaded,
        inference=pipeline.inference_seconds,
        rows={key: len(positions) for key, positions in committer.written.items()},
    )
    record_stage(plan.store, times)
    return StageResult(committer.written, committer.faults, times)


def _look_up(plan: Plan, stage: Stage) -> tuple[dict[str, Rows], dict[str, Array]]:
    """The rows of the stage's features and of their inputs, from one listing; and what is to do."""
    commits, rows, todo = list_commits(plan.store, stage.specs), {}, {}
    for spec in stage.specs:
        for each in (spec, *spec.inputs.values()):
            rows[each.key] = plan.rows(each, commits)
        todo[spec.key] = plan.wanted(spec, rows[spec.key])
        for read in spec.inputs.values():
            at = plan.items.aligned(spec.subject, read.subject)
            todo[spec.key] &= ~rows[read.key].where(Status.PENDING)[at]
    return rows, todo


def _media_jobs(plan: Plan, todo: Mapping[str, Array]) -> Iterator[Job]:
    """By path, so that the spans of one file come together."""
    items = plan.inventory.dataset.items
    positions = np.flatnonzero(np.any(list(todo.values()), axis=0)).tolist()
    for position in sorted(positions, key=lambda position: items[position].path):
        yield Job(position, tuple(key for key in todo if todo[key][position]))


def _stored_jobs(
    plan: Plan, specs: Mapping[str, FeatureSpec], todo: Mapping[str, Array]
) -> Iterator[Job]:
    """Captions go by length, so that a batch holds few different lengths."""
    for key, spec in specs.items():
        positions = np.flatnonzero(todo[key]).tolist()
        if spec.per_caption:
            positions.sort(key=lambda position: plan.items.captions[position].count(" "))
        yield from (Job(position, (key,)) for position in positions)


def _readers(inputs: Inputs, decoders: list[DecoderProcess]) -> list[Reader]:
    if not decoders:
        return [inputs.read]
    threads = min(usable_cores() // len(decoders), _MAX_THREADS_A_DECODER)
    return [partial(inputs.read, decoder=each, threads=threads) for each in decoders]
