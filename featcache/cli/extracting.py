"""The commands that plan and run an extraction."""

import contextlib
import sys
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

import featcache
from featcache.cli import options as o
from featcache.cli import output
from featcache.cli.extracting_output import print_preview, print_service, print_summary
from featcache.errors import FeatcacheError, InputError, unknown

commands = typer.Typer()


@commands.command()
def demo(
    store: Annotated[str | None, Option(metavar="DIR", help="Keep the store here.")] = None,
    json: o.Json = False,
) -> None:
    """Extract five bundled clips through a Prefect flow, and search them."""
    from featcache.cli.demo import run_demo

    run_demo(store, json)


@commands.command()
def plan(
    source: o.Source,
    store: o.Store,
    features: o.Features = None,
    recipe: o.Recipe = None,
    settings: o.Settings = None,
    media: o.Media = None,
    name: o.Name = None,
    class_prompt: o.ClassPrompt = None,
    device: o.Device = "auto",
    retry_failed: o.RetryFailed = False,
    force: o.Force = None,
    json: o.Json = False,
) -> None:
    """Say what extract would compute and why, with estimated bytes and time."""
    output.show(featcache.plan(**_arguments(locals())), print_preview, json)


@commands.command()
def extract(
    source: o.Source,
    store: o.Store,
    features: o.Features = None,
    recipe: o.Recipe = None,
    settings: o.Settings = None,
    media: o.Media = None,
    name: o.Name = None,
    class_prompt: o.ClassPrompt = None,
    device: o.Device = "auto",
    backend: o.Backend = None,
    cluster: o.Cluster = None,
    shard: o.Shard = None,
    retry_failed: o.RetryFailed = False,
    force: o.Force = None,
    prefect: o.Prefect = False,
    max_failed: o.MaxFailed = "5",
    json: o.Json = False,
) -> None:
    """Compute the features that the store lacks."""
    _run("extract", locals())


@commands.command()
def rebuild(
    store: o.Store,
    features: Annotated[
        list[str] | None, Option(metavar="A,B", help="Only these, and what depends on them.")
    ] = None,
    recipe: Annotated[
        str | None, Option(metavar="NAME", help="Only the features that this recipe named.")
    ] = None,
    settings: o.Settings = None,
    name: o.Name = None,
    device: o.Device = "auto",
    backend: o.Backend = None,
    cluster: o.Cluster = None,
    shard: o.Shard = None,
    retry_failed: o.RetryFailed = False,
    force: o.Force = None,
    prefect: o.Prefect = False,
    max_failed: o.MaxFailed = "5",
    json: o.Json = False,
) -> None:
    """Build features whose model, code or settings changed, beside the old ones."""
    _run("rebuild", locals())


@commands.command()
def serve(
    deploy: Annotated[
        str | None, Option(metavar="FILE", help="Also deploy this prefect.yaml.")
    ] = None,
    port: Annotated[int, Option(help="On 127.0.0.1; 0 takes any free one.")] = 4200,
    pool: Annotated[str, Option(help="The work pool's name.")] = "featcache",
    template: Annotated[
        bool, Option("--template", help="Only print a prefect.yaml to fill in.")
    ] = False,
    json: o.Json = False,
) -> None:
    """Run a Prefect server, work pool and worker on this machine, for schedules."""
    if template:
        _print_file(Path(featcache.__file__).parent / "flows/prefect.yaml", json)
        return
    from featcache.flows import serve as serving

    def on_ready(service: serving.Service) -> None:
        output.show(service, print_service, json)
        sys.stdout.flush()

    with contextlib.suppress(KeyboardInterrupt):
        serving.serve(port, pool, deploy, on_ready)


@commands.command()
def recipes(
    name: Annotated[str | None, Argument(metavar="[NAME]")] = None, json: o.Json = False
) -> None:
    """List the built-in recipes, or print one to copy and extend."""
    from featcache.extraction.recipe_files import BUILT_IN

    if name is not None and name not in BUILT_IN:
        raise InputError(unknown("recipe", name, BUILT_IN))
    if name is None:
        output.show(list(BUILT_IN), lambda each: print(*each, sep="\n"), json)
    else:
        _print_file(BUILT_IN[name], json)


def _print_file(path: Path, as_json: bool) -> None:
    output.show(path.read_text("utf-8"), lambda text: print(text, end=""), as_json)


def _run(call: str, given: dict[str, Any]) -> None:
    arguments, limit = _arguments(given), _percent(given["max_failed"])
    try:
        from featcache import api

        summary = getattr(api, call)(**arguments)
    except KeyboardInterrupt:
        raise FeatcacheError("Stopped. Finished items are kept; run again to resume.") from None
    output.show(summary, print_summary, given["json"])
    if excess := summary.excess(limit):
        output.print_error(excess)
        raise typer.Exit(3)


def _arguments(given: dict[str, Any]) -> dict[str, Any]:
    """A command's options as the Python call takes them."""
    return {name: value for name, value in given.items() if name not in ("json", "max_failed")} | {
        "features": o.names(given["features"]),
        "settings": o.assignments(given["settings"], "clip.num_frames=32"),
    }


def _percent(text: str) -> float:
    try:
        percent = float(text.strip().removesuffix("%"))
    except ValueError:
        percent = -1
    if not 0 <= percent <= 100:
        raise InputError(f"--max-failed is a percentage from 0 to 100, not {text!r}.")
    return percent
