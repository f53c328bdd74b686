"""One array of a feature, read for many rows at once and padded."""

from functools import cached_property, partial
from typing import Any

import numpy as np

from featcache.errors import InputError, unknown
from featcache.features.outcomes import WITH_VALUE, Status
from featcache.features.reader import Feature
from featcache.features.values import Array, to_value


class Column:
    """Positions are those of the feature's rows: of items, or of captions."""

    def __init__(self, feature: Feature, field: str = "values", damaged: bool = False) -> None:
        self.feature, self.field = feature, field
        self.present = feature.rows.where(*(WITH_VALUE if damaged else [Status.OK]))
        self.is_text = field == "values" and feature.spec.kind in ("text", "transcript")
        self.is_ragged = field != "values" or feature.spec.kind == "ragged"
        self._dtype = np.dtype(np.float16)
        self._sides: tuple[int, ...] = (0,)  # while the feature has no value
        for segment in feature.rows.segments[:1]:
            if field not in segment.fields:
                raise InputError(unknown(f"array of {feature.name}", field, segment.fields))
            layout = segment.layout[field]
            self._dtype, self._sides = np.dtype(layout["dtype"]), tuple(layout["shape"][1:])

    @cached_property
    def lengths(self) -> Array:
        """Of each ragged row, and zero where there is none."""
        rows, lengths = self.feature.rows, np.zeros(len(self.present), np.int64)
        for segment, members in rows.by_segment(self.present):
            lengths[members] = segment.lengths(self.field, rows.row[members])
        return lengths

    @property
    def shape(self) -> tuple[int, ...]:
        """Of the largest row."""
        return (int(self.lengths.max(initial=0)), *self._sides) if self.is_ragged else self._sides

    @property
    def row_bytes(self) -> int:
        return int(np.prod(self.shape)) * self._dtype.itemsize

    def read(self, positions: Array) -> tuple[Any, Array]:
        """Values, with zeros for what is absent, and a mask that is true for what is not.

        The mask is (rows, longest) for ragged values, and else (rows,). Texts come as a list.
        """
        present, rows = self.present[positions], self.feature.rows
        if self.is_text:
            return [
                to_value(self.feature.spec.kind, partial(rows.field, position)) if there else None
                for position, there in zip(positions.tolist(), present.tolist(), strict=True)
            ], present
        if self.is_ragged:
            rows.check(positions[present])  # before a changed offset can size the batch
            lengths = self.lengths[positions]
            values = np.zeros((len(positions), lengths.max(initial=0), *self._sides), self._dtype)
            for index in np.flatnonzero(present).tolist():
                values[index, : lengths[index]] = rows.field(positions[index], self.field)
            return values, np.arange(values.shape[1]) < lengths[:, None]
        if len(present) and present.all():
            return self.feature.gather(positions), present
        values = np.zeros((len(positions), *self._sides), self._dtype)
        if present.any():
            values[present] = self.feature.gather(positions[present])
        return values, present
