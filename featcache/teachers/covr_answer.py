"""Answering one composed query that the store has not seen, as its own queries were answered."""

import contextlib
import os
from dataclasses import dataclass
from pathlib import Path

from featcache.errors import InputError
from featcache.eval.covr_features import Trace, covr_features
from featcache.features.outcomes import WITH_VALUE, Outcome
from featcache.features.snapshot import Snapshot
from featcache.features.values import Array
from featcache.media.process import DecoderProcess
from featcache.media.requests import Frame, PassingFault, Report, Request, Restart, Span
from featcache.teachers import teacher_of
from featcache.teachers.base import Given, Runner, Unit
from featcache.teachers.covr_vector import pooled


@dataclass(frozen=True)
class Answer:
    trace: Trace
    description: str  # of the clip that is looked for
    vector: Array  # float32, of unit length
    gallery: str  # the name of the feature whose vectors it is compared with


def answer_query(
    data: Snapshot,
    clip: str | Path,
    edit: str,
    *,
    start_seconds: float | None = None,
    end_seconds: float | None = None,
    device: str = "auto",
) -> Answer:
    """This loads the model. No value is added to the store."""
    if not (edit := edit.strip()):
        raise InputError("The edit is empty. Say how the clips to find differ from this one.")
    if not os.path.isfile(clip):
        raise InputError(f"There is no file {clip}.")
    features = covr_features(data)
    spec = features.reasoning.spec
    frames, span = teacher_of(spec).reads.frames, Span(start_seconds, end_seconds)
    assert frames is not None
    with contextlib.closing(DecoderProcess()) as decoder:  # it starts up while the model loads
        import torch

        from featcache.backbones.compute import choose_device, true_float32
        from featcache.teachers.precision import load_runner

        with true_float32(), torch.inference_mode():
            runner = load_runner(data.store, spec, choose_device(device))
            request = Request(os.path.abspath(clip), (frames,), span=span)
            units = _units(runner, decoder, request, Given(text=edit))
            outputs = list(runner.encode([unit.data for unit in units])) if units else []
    fields = runner.combine(outputs, [unit.note for unit in units])
    settings = teacher_of(features.queries.spec).settings
    vector = fields if isinstance(fields, Outcome) else pooled(fields, settings)
    if isinstance(vector, Outcome):
        raise InputError(f"The query cannot be answered: {vector.reason}.")
    assert not isinstance(fields, Outcome)
    description = fields["values"].tobytes().decode()
    return Answer(Trace.of(fields), description, vector["values"], features.gallery.name)


def _units(runner: Runner, decoder: DecoderProcess, request: Request, given: Given) -> list[Unit]:
    splitter = runner.splitter()
    try:
        for piece in decoder.decode(request):
            if isinstance(piece, Restart):
                splitter = runner.splitter()
            elif isinstance(piece, Frame):
                splitter.feed(piece)
            elif isinstance(piece, Report) and piece.video.status not in WITH_VALUE:
                raise InputError(f"{request.path}: {piece.video.reason}")
    except PassingFault as fault:
        raise InputError(str(fault)) from None
    splitter.feed(given)
    return list(splitter.finish())
