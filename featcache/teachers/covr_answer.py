"""Answering one composed query that the store has not seen, as its own queries were answered."""

from dataclasses import dataclass
from pathlib import Path

from featcache.errors import InputError
from featcache.eval.covr_features import Trace, covr_features
from featcache.features.outcomes import Outcome
from featcache.features.snapshot import Snapshot
from featcache.features.values import Array
from featcache.media.requests import Span
from featcache.teachers import teacher_of
from featcache.teachers.base import Given, Runner
from featcache.teachers.covr_vector import pooled
from featcache.teachers.one_file import encode_file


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
    if not (edit := edit.encode(errors="replace").decode().strip()):
        raise InputError("The edit is empty. Say how the clips to find differ from this one.")
    features = covr_features(data)

    def load() -> Runner:
        from featcache.backbones.compute import choose_device
        from featcache.teachers.precision import load_runner

        return load_runner(data.store, features.reasoning.spec, choose_device(device))

    span = Span(start_seconds, end_seconds)
    fields = encode_file(features.reasoning.spec, clip, load, Given(text=edit), span)
    settings = teacher_of(features.queries.spec).settings
    vector = fields if isinstance(fields, Outcome) else pooled(fields, settings)
    if isinstance(vector, Outcome):
        raise InputError(f"The query cannot be answered for {clip}: {vector.reason}.")
    assert not isinstance(fields, Outcome)
    description = fields["values"].tobytes().decode()
    return Answer(Trace.of(fields), description, vector["values"], features.gallery.name)
