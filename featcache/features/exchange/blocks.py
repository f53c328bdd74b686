"""A stretch of a feature's rows, in the form that every export format starts from."""

from typing import NamedTuple

import numpy as np

from featcache.features.outcomes import Status
from featcache.features.reader import Feature
from featcache.features.segments import OFFSETS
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
    rows, mask = feature.rows, present[start:stop]
    positions = start + np.flatnonzero(mask)
    layout = rows.segments[0].layout if rows.segments else {}
    names = rows.segments[0].fields if rows.segments else []
    stacked = {
        name: np.empty((len(positions), *layout[name]["shape"][1:]), layout[name]["dtype"])
        for name in names
        if name + OFFSETS not in layout
    }
    ragged = {name: np.empty(len(positions), object) for name in names if name not in stacked}
    numbers = rows.segment[positions]
    for number in np.unique(numbers):  # so that only one segment's pages are mapped at a time
        places = np.flatnonzero(numbers == number)
        for values in stacked.values():
            values[places] = feature.gather(positions[places])
        for name, cells in ragged.items():
            for place in places.tolist():
                cells[place] = rows.field(positions[place], name)
        rows.segments[number].release()
    fields = {name: Cells(values) for name, values in stacked.items()}
    for name, cells in ragged.items():
        if feature.spec.kind in ("text", "transcript") and name in _TEXT_FIELDS:
            fields[name] = Cells(np.array([text.tobytes().decode() for text in cells], object))
        else:
            none = np.empty((0, *layout[name]["shape"][1:]), layout[name]["dtype"])
            fields[name] = Cells(
                np.concatenate([none, *cells]), np.fromiter(map(len, cells), np.int64)
            )
    return Block(mask, _STATUS_NAMES[rows.codes[start:stop]], fields, feature.spec.per_caption)
