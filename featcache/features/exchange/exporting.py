"""Writing a dataset's features, in its order, as files that open without featcache."""

import contextlib
import itertools
import json
import os
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa

from featcache.errors import FeatcacheError, InputError, unknown
from featcache.features.durable import remove, sync, sync_tree, unique_id
from featcache.features.exchange.arrays import ITEM_ARRAYS, ArrayTree
from featcache.features.exchange.blocks import read_block
from featcache.features.exchange.to_hdf5 import Hdf5Tree
from featcache.features.exchange.to_npy import NpyTree
from featcache.features.exchange.to_parquet import ParquetTable
from featcache.features.exchange.to_zarr import ZarrTree
from featcache.features.outcomes import WITH_VALUE, Status
from featcache.features.reader import Feature
from featcache.features.running import running
from featcache.features.snapshot import Snapshot, current_snapshot, open_snapshot
from featcache.features.store import Store
from featcache.features.values import Array
from featcache.progress import progress_bar

_Sink = Callable[[Path, str, bool, contextlib.ExitStack], ArrayTree | ParquetTable]
FORMATS: dict[str, _Sink] = {
    "zarr": ZarrTree,
    "hdf5": Hdf5Tree,
    "parquet": ParquetTable,
    "npy": NpyTree,
}
_SUFFIXES = {".zarr": "zarr", ".h5": "hdf5", ".hdf5": "hdf5", ".parquet": "parquet"}
BLOCK_BYTES = 2**24


@dataclass(frozen=True)
class Exported:
    values: int
    masked: int


@dataclass(frozen=True)
class Export:
    out: str
    format: str
    items: int
    features: dict[str, Exported]
    size_bytes: int


def export(
    store: str | Path,
    out: str | Path,
    features: str | Iterable[str] = (),
    *,
    format: str | None = None,
    compress: bool = False,
    damaged: bool = False,
    partial: bool = False,
    name: str | None = None,
    recipe: str | None = None,
    snapshot: str | None = None,
    progress: bool = False,
) -> Export:
    """By default all features, in the format that `out`'s suffix names.

    Values computed from damaged files are masked unless `damaged`. Values that are not computed
    yet are refused, or masked if `partial`.
    """
    path = Path(os.path.abspath(os.path.expanduser(out)))
    format = _format(path, format, compress)
    root = Store.existing(store)
    with running(root, "export"):
        data = (
            open_snapshot(store, snapshot=snapshot)
            if snapshot
            else current_snapshot(root, name, recipe)
        )
        names = features.split(",") if isinstance(features, str) else features
        chosen = {each: _exportable(data[each], partial) for each in list(names) or data.features}
        statuses = WITH_VALUE if damaged else [Status.OK]
        present = {each: feature.rows.where(*statuses) for each, feature in chosen.items()}
        # Written under another name, so that what bears the given one is always complete.
        draft = path.with_name(f".{path.name}.{unique_id()}.tmp")
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            _write(FORMATS[format], draft, data, chosen, present, compress, progress)
            sync_tree(draft)
            draft.rename(path)
            sync(path.parent)
        except OSError as error:
            raise FeatcacheError(f"Cannot write {path}: {error.strerror or error}.") from error
        finally:
            with contextlib.suppress(OSError):
                remove(draft)
    counts = {each: Exported(int(mask.sum()), int((~mask).sum())) for each, mask in present.items()}
    size = sum(file.stat().st_size for file in (path, *path.rglob("*")) if file.is_file())
    return Export(str(path), format, len(data), counts, size)


def _format(path: Path, format: str | None, compress: bool) -> str:
    if os.path.lexists(path):
        raise InputError(f"{path} already exists. Remove it, or choose another --out.")
    if path.suffix.lower() == ".npy":
        raise InputError("A .npy export is a folder of files. Give --format npy --out FOLDER.")
    format = format or _SUFFIXES.get(path.suffix.lower())
    if format is None:
        raise InputError(
            f"End --out in {', '.join(_SUFFIXES)}, or give --format: {', '.join(FORMATS)}."
        )
    if format not in FORMATS:
        raise InputError(unknown("format", format, FORMATS))
    if compress and format == "npy":
        raise InputError(".npy files cannot be compressed. Export to Zarr, HDF5 or Parquet.")
    return format


def _exportable(feature: Feature, partial: bool) -> Feature:
    taken = (*ITEM_ARRAYS, "id", "split", "label")
    if feature.name in taken or not re.fullmatch(r"\w[^/\\]*", feature.name):
        raise InputError(f"An export cannot name an array {feature.name!r}. Rename the feature.")
    if not partial and (pending := feature.rows.where(Status.PENDING).sum()):
        raise InputError(
            f"{pending:,} values of {feature.name} are not computed yet. Run featcache extract "
            "again, choose others with --features, or give --partial to mask them."
        )
    return feature


def _write(
    sink_type: _Sink,
    path: Path,
    data: Snapshot,
    features: Mapping[str, Feature],
    present: Mapping[str, Array],
    compress: bool,
    progress: bool,
) -> None:
    offsets = {name: data.items.offsets(each.spec.subject) for name, each in features.items()}
    # The bytes before each item, taking a feature's rows to be of one size.
    before = 256.0 * np.arange(len(data) + 1)
    for name, feature in features.items():
        sizes = [segment.size_bytes / segment.num_rows for segment in feature.rows.segments]
        before += offsets[name] * (np.median(sizes) if sizes else 0)
    cuts = np.searchsorted(before, np.arange(0, before[-1], BLOCK_BYTES))
    bounds = np.unique([*cuts, len(data)]).tolist()
    columns = {name: data.items.column(name) for name in ("id", "split", "label", "captions")}
    specs = {name: each.spec.model_dump(mode="json") for name, each in features.items()}
    about = json.dumps({"dataset": data.name, "features": specs}, indent=1)
    with contextlib.ExitStack() as stack, progress_bar("Exporting", progress) as advance:
        sink = sink_type(path, about, compress, stack)
        for start, stop in itertools.pairwise(bounds):
            advance(start, len(data))
            blocks = {
                name: read_block(feature, present[name], *offsets[name][[start, stop]].tolist())
                for name, feature in features.items()
            }
            sink.write(pa.table(columns).slice(start, stop - start), blocks)
