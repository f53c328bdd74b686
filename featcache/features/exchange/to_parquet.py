"""The export that is one Parquet table, with a row for each item."""

import contextlib
import math
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from featcache.features.exchange.blocks import Block, Cells
from featcache.features.values import Array


class ParquetTable:
    """Arrays are nested lists, and absence is null."""

    def __init__(self, path: Path, about: str, compress: bool, stack: contextlib.ExitStack) -> None:
        self._path, self._stack, self._about = path, stack, about
        self._compression = "zstd" if compress else "none"
        self._writer: pq.ParquetWriter | None = None

    def write(self, items: pa.Table, blocks: Mapping[str, Block]) -> None:
        captions = items["captions"].combine_chunks().value_lengths().to_numpy()
        for feature, block in blocks.items():
            columns = {
                feature if name == "values" else f"{feature}/{name}": _column(cells, block.mask)
                for name, cells in block.fields.items()
            }
            columns[f"{feature}/status"] = pa.array(block.statuses, pa.string())
            for name, column in columns.items():
                items = items.append_column(
                    name, _lists(column, captions) if block.per_caption else column
                )
        if self._writer is None:
            schema = items.schema.with_metadata({"featcache": self._about})
            repeated = ["split", "label", *(f"{feature}/status" for feature in blocks)]
            writer = pq.ParquetWriter(
                self._path,
                schema,
                compression=self._compression,
                use_dictionary=repeated,
                write_statistics=False,
            )
            self._writer = self._stack.enter_context(writer)
        self._writer.write_table(items)


def _column(cells: Cells, mask: Array) -> pa.Array:
    values, lengths = cells
    column = pa.array(values.reshape(-1), pa.string() if values.dtype == object else None)
    for axis in range(values.ndim - 1, 0, -1):
        column = _lists(column, np.full(math.prod(values.shape[:axis]), values.shape[axis]))
    if lengths is not None:
        column = _lists(column, lengths)
    return column if mask.all() else column.take(pa.array(np.cumsum(mask) - 1, mask=~mask))


def _lists(values: pa.Array, lengths: Array) -> pa.Array:
    return pa.ListArray.from_arrays(pa.array(np.append(0, np.cumsum(lengths)), pa.int32()), values)
