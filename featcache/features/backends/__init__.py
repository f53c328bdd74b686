"""The formats that a segment can be written in. Adding one takes a module and a line here.

A backend's module has `write_segment(folder, name, arrays)`, which writes `folder / name` and says
where each array's bytes lie. Reading maps those bytes, and needs no backend.
"""

import importlib
from pathlib import Path

from featcache.errors import InputError, unknown
from featcache.features.segments import SegmentLayout
from featcache.features.values import Fields

BACKENDS = {"zarr": ".zarr", "hdf5": ".h5"}  # by module name: the suffix of a segment


def checked_backend(name: str) -> str:
    if name not in BACKENDS:
        raise InputError(unknown("backend", name, BACKENDS))
    return name


def write_segment(backend: str, folder: Path, name: str, arrays: Fields) -> SegmentLayout:
    module = importlib.import_module(f"{__name__}.{backend}")
    layout: SegmentLayout = module.write_segment(folder, name, arrays)
    return layout
