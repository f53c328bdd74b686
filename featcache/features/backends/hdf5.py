"""Writing a segment as one HDF5 file of contiguous datasets."""

import io
from pathlib import Path

import h5py

from featcache.features.segments import ArrayLayout, SegmentLayout
from featcache.features.values import Fields


def write_segment(folder: Path, name: str, arrays: Fields) -> SegmentLayout:
    # Built in memory, because the HDF5 library can crash on a full disk, and takes file locks that
    # some shared file systems refuse.
    image, offsets = io.BytesIO(), {}
    with h5py.File(image, "w", alignment_threshold=1, alignment_interval=64) as file:
        for field, array in arrays.items():
            stored = file.create_dataset(field, data=array, dtype=array.dtype.newbyteorder("<"))
            offsets[field] = stored.id.get_offset() or 0  # an empty dataset has none
    file_bytes = (folder / name).write_bytes(image.getbuffer())
    return {
        field: ArrayLayout(
            file=name,
            file_bytes=file_bytes,
            offset=offsets[field],
            dtype=array.dtype.newbyteorder("<").str,
            shape=list(array.shape),
        )
        for field, array in arrays.items()
    }
