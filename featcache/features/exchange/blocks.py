"""A stretch of a feature's rows, in the form that every export format starts from."""

from typing import NamedTuple

import numpy as np

from featcache.features.outcomes import Status
from featcache.features.reader import Feature
from featcache.features.values import Array

_TEXT_FIELDS = ("values", "details")  # of texts and transcripts
_STATUS_NAMES = np.array([status.value for status in Status], object)


class Cells(NamedTuple):
    """One array of the rows that have a value. Texts are an array of `str` objects."""

    values: Array
    lengths: Array | None = None  # if the rows lie end to end


class Block(NamedTuple):
    mask: Array
    statuses: Array
    fields: dict[str, Cells]  # the same names in every block of a feature
    per_caption: bool


def read_block(feature: Feature, present: Array, start: int, stop: int) -> Block:
    rows, kind, mask = feature.rows, feature.spec.kind, present[start:stop]
    positions, fields = start + np.flatnonzero(mask), {}
    for segment in rows.segments[:1]:
        for name in segment.fields:
            if kind == "fixed" and name == "values":
                fields[name] = Cells(feature.gather(positions))
                continue
            rows.check(positions)
            each = [rows.field(position, name) for position in positions.tolist()]
            if kind in ("text", "transcript") and name in _TEXT_FIELDS:
                fields[name] = Cells(np.array([text.tobytes().decode() for text in each], object))
            else:
                at = segment.layout[name]
                none = np.empty((0, *at["shape"][1:]), at["dtype"])
                lengths = np.fromiter(map(len, each), np.int64)
                fields[name] = Cells(np.concatenate([none, *each]), lengths)
    for number in np.unique(rows.segment[positions]):
        rows.segments[number].release()
    return Block(mask, _STATUS_NAMES[rows.codes[start:stop]], fields, feature.spec.per_caption)
