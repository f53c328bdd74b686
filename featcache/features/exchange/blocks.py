"""A stretch of a feature's rows, in the form that every export format starts from."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from featcache.features.outcomes import Status
from featcache.features.reader import Feature
from featcache.features.segments import OFFSETS, MappedSegment
from featcache.features.values import Array, ranges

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
    rows, mask = feature.rows, present[start:stop]
    positions = start + np.flatnonzero(mask)
    pieces: dict[str, list[Cells]] = {}
    numbers = rows.segment[positions]
    for number in np.unique(numbers).tolist() or range(len(rows.segments[:1])):
        segment, members = rows.segments[number], positions[numbers == number]
        rows.check(members)
        for name in segment.fields:
            pieces.setdefault(name, []).append(_cells(segment, name, rows.row[members]))
        segment.release()  # so that only one segment's pages are mapped at a time
    places = np.argsort(np.argsort(numbers, kind="stable"))
    fields = {name: _joined(some, places) for name, some in pieces.items()}
    for name in _TEXT_FIELDS if feature.spec.kind in ("text", "transcript") else ():
        if name in fields:
            fields[name] = _texts(*fields[name])
    return Block(mask, _STATUS_NAMES[rows.codes[start:stop]], fields, feature.spec.per_caption)


def _cells(segment: MappedSegment, name: str, rows: Array) -> Cells:
    ragged = name + OFFSETS in segment.layout
    if not len(rows):  # the segment may be a lost one, so only its layout is read
        layout = segment.layout[name]
        return Cells(np.empty((0, *layout["shape"][1:]), layout["dtype"]), rows if ragged else None)
    return Cells(segment.take(name, rows), segment.lengths(name, rows) if ragged else None)


def _joined(pieces: list[Cells], places: Array) -> Cells:
    """The rows at `places` of the pieces, end to end."""
    if len(pieces) == 1:
        return pieces[0]
    values = np.concatenate([piece.values for piece in pieces])
    if pieces[0].lengths is None:
        return Cells(values[places])
    lengths = np.concatenate([piece.lengths for piece in pieces if piece.lengths is not None])
    starts = np.cumsum(lengths) - lengths
    return Cells(values[ranges(starts[places], lengths[places])], lengths[places])


def _texts(utf8: Array, lengths: Array | None) -> Cells:
    assert lengths is not None
    content, ends = utf8.tobytes(), np.cumsum(lengths).tolist()
    return Cells(np.array([content[a:b].decode() for a, b in pairwise([0, *ends])], object))
