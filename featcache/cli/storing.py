"""The commands that look after a store, and that take features in and out of it."""

import re
from typing import Annotated

import typer
from typer import Argument, Option

from featcache.cli import output
from featcache.cli import storing_output as shown
from featcache.cli.options import Device, Json, Name, Store, names
from featcache.errors import InputError

commands = typer.Typer()

_DAMAGE_FOUND = 3
_UNIT_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400}

Backend = Annotated[str | None, Option(metavar="zarr|hdf5", help="The format of new segments.")]


@commands.command()
def status(store: Store, name: Name = None, json: Json = False) -> None:
    """Show a store's datasets and features, with each feature's outcomes."""
    from featcache.features.status import store_status

    output.show(store_status(store, name), shown.print_status, json)


@commands.command()
def report(
    store: Store,
    out: Annotated[str, Option(metavar="PATH", help="An .html file.")],
    run: Annotated[
        list[str] | None,
        Option(
            "--run", metavar="RUN", help="Repeatable. By default, the runs that pin the dataset."
        ),
    ] = None,
    name: Name = None,
    json: Json = False,
) -> None:
    """Write one HTML page of what a dataset's cache holds, and what is wrong with it."""
    from featcache.reporting import page

    result = page.report(store, out, name=name, runs=run or (), progress=True)
    output.show(result, shown.print_report, json)


@commands.command()
def verify(
    store: Store,
    repair: Annotated[bool, Option("--repair", help="Mark bad rows for recomputation.")] = False,
    recompute: Annotated[
        int, Option(metavar="N", min=0, help="Also compute N items of each feature again.")
    ] = 0,
    device: Device = "auto",
    json: Json = False,
) -> None:
    """Check every row against its checksum. The exit status is 3 if any is damaged."""
    from featcache.extraction import drift

    result = drift.verify(store, repair=repair, recompute=recompute, device=device, progress=True)
    output.show(result, shown.print_verification, json)
    raise typer.Exit(_DAMAGE_FOUND * result.damaged)


@commands.command()
def compact(
    store: Store,
    backend: Annotated[str | None, Option(metavar="zarr|hdf5", help="Convert the store.")] = None,
    json: Json = False,
) -> None:
    """Merge small files into large ones. gc then removes the small ones."""
    from featcache.features.upkeep import compact

    result = compact.compact(store, backend=backend, progress=True)
    output.show(result, shown.print_compaction, json)
    raise typer.Exit(_DAMAGE_FOUND * any(each.damaged_rows for each in result.features.values()))


@commands.command()
def gc(
    store: Store,
    delete: Annotated[bool, Option("--delete", help="Remove it, and not only show it.")] = False,
    grace: Annotated[
        str, Option(metavar="TIME", help="Spare what was needed this recently: 90m, 12h, 7d or 0.")
    ] = "1d",
    unfinished: Annotated[
        bool, Option("--unfinished", help="Give up builds that were stopped, too.")
    ] = False,
    json: Json = False,
) -> None:
    """Show what no dataset, snapshot or running work needs, or delete it."""
    from featcache.features.upkeep import gc

    result = gc.gc(store, delete=delete, grace_seconds=_seconds(grace), unfinished=unfinished)
    output.show(result, shown.print_collection, json)


def _seconds(time: str) -> float:
    if time.lower() in ("0", "none"):
        return 0
    if match := re.fullmatch(r"(\d+(?:\.\d+)?) ?([smhd])", time.lower()):
        return float(match[1]) * _UNIT_SECONDS[match[2]]
    raise InputError(f"Write --grace with a unit, such as 90m, 12h or 7d, or as 0; got {time!r}.")


@commands.command()
def unpin(
    store: Store,
    which: Annotated[
        str | None, Argument(metavar="[RUN|SNAPSHOT]", help="As status lists them.")
    ] = None,
    all: Annotated[bool, Option("--all", help="Every pin.")] = False,
    lease: Annotated[bool, Option("--lease", help="End the snapshots' leases too.")] = False,
    json: Json = False,
) -> None:
    """Release a snapshot that a training run keeps from gc."""
    from featcache.features import leases

    output.show(leases.unpin(store, which, all=all, lease=lease), shown.print_unpinned, json)


@commands.command()
def export(
    store: Store,
    out: Annotated[str, Option(metavar="PATH", help="A new .zarr, .h5 or .parquet, or a folder.")],
    features: Annotated[list[str] | None, Option(metavar="A,B", help="By default, all.")] = None,
    format: Annotated[
        str | None, Option(metavar="zarr|hdf5|parquet|npy", help="By default, by the suffix.")
    ] = None,
    compress: Annotated[bool, Option("--compress", help="With zstd, or gzip for HDF5.")] = False,
    damaged: Annotated[bool, Option("--damaged", help="Keep damaged files' values.")] = False,
    partial: Annotated[bool, Option("--partial", help="Mask what is not computed yet.")] = False,
    name: Name = None,
    recipe: Annotated[str | None, Option(help="The features that this recipe named.")] = None,
    snapshot: Annotated[str | None, Option(metavar="ID", help="An earlier view.")] = None,
    json: Json = False,
) -> None:
    """Write a dataset's features as files that open without featcache."""
    from featcache.features.exchange import exporting

    result = exporting.export(
        *(store, out, names(features)),
        format=format,
        compress=compress,
        damaged=damaged,
        partial=partial,
        name=name,
        recipe=recipe,
        snapshot=snapshot,
        progress=True,
    )
    output.show(result, shown.print_export, json)


@commands.command("import")
def import_(
    path: Annotated[str, Argument(metavar="PATH", help="A folder of .npy files, or an HDF5 file.")],
    store: Store,
    feature: Annotated[str, Option(metavar="NAME", help="What to call the feature.")],
    name: Name = None,
    manifest: Annotated[
        str | None, Option(metavar="SOURCE", help="A new dataset's ids, captions and splits.")
    ] = None,
    key: Annotated[str | None, Option(help="The HDF5 dataset that holds the values.")] = None,
    ids: Annotated[str | None, Option(help="The HDF5 dataset that holds the ids.")] = None,
    per_caption: Annotated[
        bool, Option("--per-caption", help="An array has a row for each of its clip's captions.")
    ] = False,
    backend: Backend = None,
    json: Json = False,
) -> None:
    """Take in features that were made elsewhere."""
    from featcache.features.exchange.importing import import_features

    result = import_features(
        *(path, store, feature),
        name=name,
        manifest=manifest,
        key=key,
        ids=ids,
        per_caption=per_caption,
        backend=backend,
        progress=True,
    )
    output.show(result, shown.print_import, json)
