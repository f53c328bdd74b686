"""Writing a segment as a Zarr v3 group in which each array is one file."""

import math
from pathlib import Path

import numpy as np
import zarr

from featcache.errors import StoreError
from featcache.features.segments import ArrayLayout, SegmentLayout
from featcache.features.values import Array, Fields

_CHUNK_BYTES = 2**18


def write_segment(folder: Path, name: str, arrays: Fields) -> SegmentLayout:
    group = zarr.create_group(zarr.storage.LocalStore(folder / name), zarr_format=3)
    layout = {}
    for field, array in arrays.items():
        num_chunks, chunk_bytes = _write_array(group, field, array)
        file = f"{name}/{field}/c" + ".0" * array.ndim
        layout[field] = ArrayLayout(
            file=file,
            file_bytes=_checked_size(folder / file, num_chunks, chunk_bytes),
            offset=0,
            dtype=array.dtype.newbyteorder("<").str,
            shape=list(array.shape),
        )
    return layout


def _write_array(group: zarr.Group, name: str, array: Array) -> tuple[int, int]:
    """One shard of equal inner chunks. Returns their number and size."""
    if not array.size:  # zarr writes no file for it, so store one row that no offset reaches
        array = np.zeros([max(1, side) for side in array.shape], array.dtype)
    row_shape, row_bytes = array.shape[1:], array[0].nbytes
    num_chunks = min(len(array), math.ceil(array.nbytes / _CHUNK_BYTES))
    chunk_rows = math.ceil(len(array) / num_chunks)
    num_chunks = math.ceil(len(array) / chunk_rows)
    stored = group.create_array(
        name,
        shape=array.shape,
        dtype=array.dtype,
        chunks=(chunk_rows, *row_shape),
        shards=(chunk_rows * num_chunks, *row_shape),
        compressors=None,
        fill_value=np.nan if array.dtype.kind == "f" else 0,
        chunk_key_encoding={"name": "default", "separator": "."},
        dimension_names=[f"{name}_{axis}" for axis in range(array.ndim)],
        # By default zarr leaves out chunks of fill values, which would shift the later rows.
        config={"write_empty_chunks": True},
    )
    stored[...] = array
    return num_chunks, chunk_rows * row_bytes


def _checked_size(shard: Path, num_chunks: int, chunk_bytes: int) -> int:
    """The shard's size, once its index shows the chunks in order with nothing between them."""
    index = np.fromfile(shard, "<u8", 2 * num_chunks, offset=num_chunks * chunk_bytes)
    expected = [
        number for chunk in range(num_chunks) for number in (chunk * chunk_bytes, chunk_bytes)
    ]
    if index.tolist() != expected:
        raise StoreError(f"zarr {zarr.__version__} did not write the chunks of {shard} in order.")
    return shard.stat().st_size
