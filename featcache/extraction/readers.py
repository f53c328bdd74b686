"""Where a job's input comes from: a decoder, the dataset's captions, or other features."""

from collections.abc import Iterator, Mapping

from featcache.extraction.jobs import End, Input, Job
from featcache.extraction.plan import Plan
from featcache.features.index import Rows
from featcache.features.outcomes import OK, WITH_VALUE, Outcome, Status, worst
from featcache.features.spec import FeatureSpec
from featcache.features.values import to_value
from featcache.media.process import DecoderProcess
from featcache.media.requests import Frame, PassingFault, Report, Request, Restart, Sound, Span
from featcache.teachers.base import Reads


def read_media(
    plan: Plan, reads: Mapping[str, Reads], decoder: DecoderProcess, threads: int, job: Job
) -> Iterator[Input | End | Restart]:
    """One request serves all the job's features."""
    item, needs = plan.inventory.dataset.items[job.position], {key: reads[key] for key in job.keys}
    request = Request(
        item.path,
        samplings=tuple({need.frames for need in needs.values() if need.frames}),
        sample_rates=tuple({need.sample_rate for need in needs.values() if need.sample_rate}),
        span=Span(item.start_seconds, item.end_seconds),
        signature=plan.inventory.hashes.digests[item.path][0],
        threads=threads,
    )
    try:
        for piece in decoder.decode(request):
            if isinstance(piece, Restart):
                yield piece
            for key, need in needs.items():
                if isinstance(piece, Frame) and need.frames in piece.repeats:
                    yield Input(
                        key, piece._replace(repeats={need.frames: piece.repeats[need.frames]})
                    )
                elif isinstance(piece, Sound) and need.sample_rate == piece.sample_rate:
                    yield Input(key, piece)
                elif isinstance(piece, Report):
                    video = piece.video if need.frames else OK
                    yield End(key, worst([video, piece.audio if need.sample_rate else OK]))
    except PassingFault as fault:
        yield from (End(key, Outcome(Status.PENDING, str(fault))) for key in job.keys)


def read_stored(
    plan: Plan, specs: Mapping[str, FeatureSpec], inputs: Mapping[str, Rows], job: Job
) -> Iterator[Input | End]:
    """A derived row inherits the absence or damage of the rows that it reads."""
    for key in job.keys:
        reads = specs[key].inputs
        outcome = worst(inputs[read.key].outcome(job.position) for read in reads.values())
        if not reads:
            yield Input(key, plan.items.captions[job.position])
        elif outcome.status in WITH_VALUE:
            values = {
                role: to_value(read.kind, inputs[read.key].fields(job.position))
                for role, read in reads.items()
            }
            yield Input(key, values)
        yield End(key, outcome)
