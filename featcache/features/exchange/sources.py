"""Reading a user's own arrays: a folder with a `.npy` file for each clip, or an HDF5 file."""

import collections
import contextlib
import itertools
import json
import os
import tokenize
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from featcache.errors import InputError, unknown
from featcache.features.segments import OFFSETS
from featcache.features.spec import per_caption
from featcache.features.values import Array

Readers = dict[str, Callable[[], Any]]  # by the clip's name
_ID_NAMES = ("ids", "id", "video_ids", "video_id", "names", "keys", "filenames")
_MAX_VALUE_BYTES = 2**31


@contextlib.contextmanager
def opened(path: Path, key: str | None, ids: str | None) -> Iterator[Readers]:
    if path.is_dir():
        if key or ids:
            raise InputError(f"--key and --ids go with an HDF5 file, but {path} is a folder.")
        yield _npy_folder(path)
        return
    import h5py

    if not path.exists():
        raise InputError(f"{path} does not exist.")
    try:
        file = h5py.File(path, "r", locking=False)
    except OSError as error:
        raise InputError(
            f"Cannot read {path} as HDF5: {error}. Give an HDF5 file, or a folder that holds a "
            ".npy file for each clip."
        ) from None
    with file:
        try:
            readers = _hdf5_file(file, key, ids)
        except (OSError, RuntimeError, UnicodeError) as error:
            raise InputError(f"Cannot read {path}: {error}") from None
        yield readers


def read_value(readers: Readers, name: str) -> Array:
    """In C order and little-endian, with at least one axis."""
    try:
        value = np.asarray(readers[name]())
    except InputError:
        raise
    except (OSError, ValueError, EOFError, SyntaxError, tokenize.TokenError) as error:
        pickled = "Python objects" in str(error)
        cause = "it holds pickled Python objects. Save plain arrays" if pickled else error
        raise InputError(f"Cannot read the array of {name!r}: {cause}.") from None
    _check_type(name, value)
    value = np.array(value, value.dtype.newbyteorder("<"), order="C", ndmin=1)
    if value.dtype.kind == "f" and not np.isfinite(value).all():
        raise InputError(f"The array of {name!r} holds NaN or infinity. Mend it, or remove it.")
    return value


def _check_type(name: str, array: Any, rows: int = 1) -> None:
    """Before it is read."""
    if array.dtype.kind not in "biuf" or array.dtype.itemsize > 8 or array.shape is None:
        raise InputError(f"The array of {name!r} holds {array.dtype}; only numbers are imported.")
    if array.nbytes > _MAX_VALUE_BYTES * rows:
        raise InputError(f"The array of {name!r} is over the limit of 2 GiB for one clip.")


def _npy_folder(folder: Path) -> Readers:
    def refuse(error: OSError) -> None:
        raise InputError(f"Cannot list {error.filename}: {error.strerror}.")

    readers: Readers = {}
    for parent, folders, files in os.walk(folder, onerror=refuse):
        folders[:] = [each for each in folders if each[0] != "." and each != "__MACOSX"]
        prefix = "" if parent == str(folder) else os.path.relpath(parent, folder) + "/"
        for file in files:
            if file[0] != "." and file.lower().endswith(".npy"):
                name = os.fsencode(prefix + file[:-4]).decode(errors="backslashreplace")
                if name in readers:
                    raise InputError(f"{folder} has two .npy files for {name!r}.")
                readers[name] = partial(np.lib.format.open_memmap, os.path.join(parent, file), "r")
    if not readers:
        raise InputError(f"{folder} holds no .npy file.")
    return dict(sorted(readers.items()))


def _hdf5_file(file: Any, key: str | None, ids: str | None) -> Readers:
    import h5py

    # Only what the file itself holds: visiting follows no link to another file.
    shapes: dict[str, tuple[int, ...]] = {}

    def visit(name: str, node: Any) -> None:
        if isinstance(node, h5py.Dataset):
            if node.external or node.is_virtual:
                raise InputError(f"{name} in {file.filename} keeps its data in other files.")
            shapes[name] = node.shape or ()

    file.visititems(visit)
    key, ids = key and key.strip("/"), ids and ids.strip("/")
    if ids and ids not in shapes:
        raise InputError(unknown("dataset", ids, list(shapes)[:20]))
    if ids := ids or next((name for name in _ID_NAMES if name in shapes), None):
        return _stacked(file, shapes, key, ids)
    if not shapes:
        raise InputError(f"{file.filename} holds no dataset.")
    if len(shapes) == 1 and len(next(iter(shapes.values()))) > 1 and not key:
        raise InputError(
            f"{file.filename} holds one dataset and no ids, so its rows belong to no clip. Add a "
            "dataset named ids, or give each clip a dataset of its own."
        )
    leaves = {PurePosixPath(name).name for name in shapes}
    if key is None and len(leaves) < len(shapes):  # a group for each clip
        if len(leaves) > 1:
            choices = ", ".join(sorted(leaves)[:20])
            raise InputError(
                f"Each clip of {file.filename} has several arrays. Give --key: {choices}."
            )
        (key,) = leaves
    found = {name: name for name in shapes if key is None}
    found |= {n.removesuffix(f"/{key}"): n for n in shapes if key and n.endswith(f"/{key}")}
    # Or else the key is a group that holds a dataset for each clip.
    found = found or {n.removeprefix(f"{key}/"): n for n in shapes if n.startswith(f"{key}/")}
    if not found:
        raise InputError(unknown("key", str(key), sorted(leaves)[:20]))
    return {clip: partial(_whole, file, name) for clip, name in found.items()}


def _whole(file: Any, name: str) -> Any:
    dataset = file[name]
    _check_type(name, dataset)
    return dataset[()]


def _stacked(file: Any, shapes: dict[str, tuple[int, ...]], key: str | None, ids: str) -> Readers:
    """One dataset with a row for each id; or what `export` writes, with its mask and offsets."""
    if len(shapes[ids]) != 1 or file[ids].dtype.kind not in "OSiu":
        raise InputError(f"{ids} in {file.filename} must be a list of texts or whole numbers.")
    names = [each.decode() if isinstance(each, bytes) else str(each) for each in file[ids][()]]
    count = len(names)
    exported = json.loads(file.attrs.get("featcache", "{}")).get("features", {})
    of_captions = tuple(f"{n}/" for n, spec in exported.items() if per_caption(spec["subject"]))
    choices = [
        name
        for name, shape in shapes.items()
        if name != ids
        and file[name].dtype.kind in "iuf"
        and (
            shape[:1] == (count,)
            or shapes.get(name + OFFSETS) == (count + 1,)
            or name.startswith(of_captions)
        )
    ]
    key = f"{key}/values" if f"{key}/values" in choices else key
    if key not in choices and (key or len(choices) != 1):
        raise InputError(
            f"Give --key: the dataset of {file.filename} that has numbers for each of its "
            f"{count:,} ids. Those are: {', '.join(choices) or 'none'}."
        )
    key = key or choices[0]
    for name, times in collections.Counter(names).most_common(1):
        if times > 1:
            raise InputError(f"The id {name!r} stands {times} times in {ids} of {file.filename}.")
    values, mask = file[key], str(PurePosixPath(key).with_name("mask"))
    _check_type(key, values, max(1, count))
    present = file[mask][()] if shapes.get(mask) == (count,) else np.ones(count, bool)
    places: Any = range(count)
    if key.startswith(of_captions):
        if key + OFFSETS in shapes:
            raise InputError(
                f"{key} varies in length from caption to caption, which an import cannot."
            )
        places, valued = _slices(file["captions" + OFFSETS]), file[mask][()]
        present = [valued[place].any() and valued[place].all() for place in places]
    elif key + OFFSETS in shapes:
        places = _slices(file[key + OFFSETS])
    rows = zip(names, places, present, strict=True)
    return {name: partial(values.__getitem__, place) for name, place, there in rows if there}


def _slices(offsets: Any) -> list[slice]:
    return list(itertools.starmap(slice, itertools.pairwise(offsets[()].tolist())))
