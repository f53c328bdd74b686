"""The commands that plan and run an extraction."""

from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

import featcache
from featcache.cli import output
from featcache.cli.extracting_output import print_preview, print_summary
from featcache.cli.options import (
    ClassPrompt,
    Device,
    Features,
    Force,
    Json,
    Media,
    Name,
    Recipe,
    RetryFailed,
    Settings,
    Source,
    Store,
    assignments,
    names,
)
from featcache.errors import FeatcacheError, InputError, unknown

commands = typer.Typer()


@commands.command()
def demo(
    store: Annotated[str | None, Option(metavar="DIR", help="Keep the store here.")] = None,
    json: Json = False,
) -> None:
    """Extract five bundled clips through a Prefect flow, and search them."""
    from featcache.cli.demo import run_demo

    run_demo(store, json)


@commands.command()
def plan(
    source: Source,
    store: Store,
    features: Features = None,
    recipe: Recipe = None,
    settings: Settings = None,
    media: Media = None,
    name: Name = None,
    class_prompt: ClassPrompt = None,
    device: Device = "auto",
    retry_failed: RetryFailed = False,
    force: Force = None,
    json: Json = False,
) -> None:
    """Say what extract would compute and why, with estimated bytes and time."""
    output.show(featcache.plan(**_extraction(locals())), print_preview, json)


@commands.command()
def extract(
    source: Source,
    store: Store,
    features: Features = None,
    recipe: Recipe = None,
    settings: Settings = None,
    media: Media = None,
    name: Name = None,
    class_prompt: ClassPrompt = None,
    device: Device = "auto",
    retry_failed: RetryFailed = False,
    force: Force = None,
    prefect: Annotated[
        bool, Option("--prefect", help="Run as a Prefect flow, on an embedded server if need be.")
    ] = False,
    max_failed: Annotated[
        str, Option(metavar="PERCENT", help="Exit with 3 if more of the items fail in this run.")
    ] = "5",
    json: Json = False,
) -> None:
    """Compute the features that the store lacks."""
    arguments, limit = _extraction(locals()), _percent(max_failed)
    try:
        summary = featcache.extract(**arguments, prefect=prefect)
    except KeyboardInterrupt:
        raise FeatcacheError("Stopped. Finished items are kept; run again to resume.") from None
    output.show(summary, print_summary, json)
    if 100 * summary.failed_items > limit * summary.items:
        share = f"{summary.failed_items:,} of {summary.items:,} items"
        output.print_error(f"{share} failed, which is more than --max-failed ({limit:g} %).")
        raise typer.Exit(3)


@commands.command()
def recipes(
    name: Annotated[str | None, Argument(metavar="[NAME]")] = None, json: Json = False
) -> None:
    """List the built-in recipes, or print one to copy and extend."""
    from featcache.extraction.recipe_files import BUILT_IN

    if name is not None and name not in BUILT_IN:
        raise InputError(unknown("recipe", name, BUILT_IN))
    if name is None:
        output.show(list(BUILT_IN), lambda each: print(*each, sep="\n"), json)
    else:
        output.show(Path(BUILT_IN[name]).read_text("utf-8"), lambda text: print(text, end=""), json)


def _extraction(given: dict[str, Any]) -> dict[str, Any]:
    """The arguments that `plan` and `extract` share, as the Python calls take them."""
    same = ("source", "store", "recipe", "media", "name", "class_prompt", "device", "retry_failed")
    return {name: given[name] for name in same} | {
        "features": names(given["features"]),
        "settings": assignments(given["settings"], "clip.num_frames=32"),
        "force": given["force"] or (),
    }


def _percent(text: str) -> float:
    try:
        percent = float(text.strip().removesuffix("%"))
    except ValueError:
        percent = -1
    if not 0 <= percent <= 100:
        raise InputError(f"--max-failed is a percentage from 0 to 100, not {text!r}.")
    return percent
