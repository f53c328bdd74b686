"""Where a job's input comes from: the dataset's texts, other features, and a decoder."""

from collections.abc import Iterator, Mapping

from featcache.extraction.jobs import End, Input, Job
from featcache.extraction.shards import Shard
from featcache.features.outcomes import OK, WITH_VALUE, Outcome, Status, worst
from featcache.features.values import Transcript, to_value
from featcache.media.process import DecoderProcess
from featcache.media.requests import Frame, PassingFault, Report, Restart, Sound
from featcache.teachers.base import CAPTIONS_ROLE, Given, Reads

_Message = Input | End | Restart


class Inputs:
    """For the features of one shard. `reads` is what each of their teachers reads."""

    def __init__(self, shard: Shard, reads: Mapping[str, Reads]) -> None:
        self._shard, self._specs, self._rows, self._reads = shard, shard.specs, shard.rows, reads
        self._owners = {s.subject: shard.items.owners(s.subject) for s in shard.specs.values()}
        self._ids, self._texts = shard.items.table["id"], shard.items.table["text"]

    def read(
        self, job: Job, decoder: DecoderProcess | None = None, threads: int = 1
    ) -> Iterator[_Message]:
        waiting: dict[str, tuple[Given | None, Outcome]] = {}
        for key in job.keys:
            given, outcome = self._given(key, job.position)
            if given is not None:
                yield Input(key, given)
            if self._reads[key].media and outcome.status in WITH_VALUE:
                waiting[key] = given, outcome
            else:
                yield End(key, outcome)
        if not waiting:
            return
        assert decoder is not None
        try:
            yield from self._decode(job.position, waiting, decoder, threads)
        except PassingFault as fault:
            yield from (End(key, Outcome(Status.PENDING, str(fault))) for key in waiting)

    def _given(self, key: str, position: int) -> tuple[Given | None, Outcome]:
        """A derived row inherits the absence or damage of the rows that it reads."""
        spec, reads = self._specs[key], self._reads[key]
        if not (spec.inputs or reads.captions or reads.text or reads.id):
            return None, OK
        owner = self._owners[spec.subject][position]
        text = self._texts[owner].as_py() if reads.text else ""
        if reads.text and not text:
            return None, Outcome(Status.NO_CAPTION, "the item has no text of its own")
        places = {
            role: (self._rows[read.key], position if read.per_caption else owner)
            for role, read in spec.inputs.items()
        }
        outcome = worst(rows.outcome(at) for rows, at in places.values())
        if outcome.status not in WITH_VALUE:
            return None, outcome
        fields = {role: rows.fields(at) for role, (rows, at) in places.items()}
        values = {
            role: to_value(spec.inputs[role].kind, fields[role].__getitem__) for role in fields
        }
        caption = values.pop(CAPTIONS_ROLE, "")
        if reads.captions and CAPTIONS_ROLE not in fields:
            caption = self._shard.items.captions[position].as_py()
        return Given(
            caption=caption.text if isinstance(caption, Transcript) else str(caption),
            text=text,
            id=self._ids[owner].as_py() if reads.id else "",
            features=values,
            fields=fields,
        ), outcome

    def _decode(
        self,
        position: int,
        waiting: Mapping[str, tuple[Given | None, Outcome]],
        decoder: DecoderProcess,
        threads: int,
    ) -> Iterator[_Message]:
        """One request serves all the job's features."""
        needs = [self._reads[key] for key in waiting]
        request = self._shard.request(position)._replace(
            samplings=tuple({need.frames for need in needs if need.frames}),
            sample_rates=tuple({need.sample_rate for need in needs if need.sample_rate}),
            threads=threads,
        )
        for piece in decoder.decode(request):
            if isinstance(piece, Restart):
                yield piece
            for need, (key, (given, outcome)) in zip(needs, waiting.items(), strict=True):
                if isinstance(piece, Frame) and need.frames in piece.slots:
                    yield Input(key, piece._replace(slots={need.frames: piece.slots[need.frames]}))
                elif isinstance(piece, Sound) and need.sample_rate == piece.sample_rate:
                    yield Input(key, piece)
                elif isinstance(piece, Restart) and given is not None:
                    yield Input(key, given)
                elif isinstance(piece, Report):
                    video = piece.video if need.frames else OK
                    yield End(key, worst([outcome, video, piece.audio if need.sample_rate else OK]))
