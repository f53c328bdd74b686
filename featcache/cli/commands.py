"""The commands and their options. Each imports what it needs, so `--help` is quick."""

from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

import featcache
from featcache.cli import output
from featcache.errors import FeatcacheError, InputError, unknown

app = typer.Typer(
    help="Run frozen video, audio and text models once; search and evaluate from the cache.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

Source = Annotated[
    str, Argument(metavar="SOURCE", help="A folder, a manifest or BENCHMARK:FOLDER.")
]
Store = Annotated[str, Option(metavar="DIR", help="The store's folder.")]
Features = Annotated[
    list[str] | None,
    Option(metavar="A,B", help="Teachers, such as clip,whisper,ast, or your own module:attribute."),
]
Recipe = Annotated[
    str | None, Option(metavar="NAME|FILE", help="A built-in recipe or a YAML file.")
]
Settings = Annotated[
    list[str] | None,
    Option("--set", metavar="FEATURE.NAME=VALUE", help="As in clip.num_frames=32. Repeatable."),
]
Media = Annotated[str | None, Option(metavar="DIR", help="Where a manifest's files are.")]
ClassPrompt = Annotated[
    str | None, Option(metavar="TEXT", help="Caption each label, as in 'A video of {label}.'")
]
Name = Annotated[str | None, Option(help="The dataset's name in the store.")]
Device = Annotated[str, Option(metavar="auto|cpu|cuda", help="Where the models run.")]
RetryFailed = Annotated[
    bool, Option("--retry-failed", help="Try damaged and unreadable items again.")
]
Force = Annotated[list[str] | None, Option(metavar="ID", help="Recompute this item. Repeatable.")]
Json = Annotated[bool, Option("--json", help="Print one JSON value.")]


@app.command()
def demo(
    store: Annotated[str | None, Option(metavar="DIR", help="Keep the store here.")] = None,
    json: Json = False,
) -> None:
    """Extract five bundled clips through a Prefect flow, and search them."""
    from featcache.cli.demo import run_demo

    run_demo(store, json)


@app.command()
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
    output.show(featcache.plan(**_extraction(locals())), output.print_preview, json)


@app.command()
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
    output.show(summary, output.print_summary, json)
    if 100 * summary.failed_items > limit * summary.items:
        share = f"{summary.failed_items:,} of {summary.items:,} items"
        output.print_error(f"{share} failed, which is more than --max-failed ({limit:g} %).")
        raise typer.Exit(3)


@app.command()
def recipes(
    name: Annotated[str | None, Argument(metavar="[NAME]")] = None, json: Json = False
) -> None:
    """List the built-in recipes, or print one to copy and extend."""
    from featcache.extraction.recipe_files import BUILT_IN

    if name is not None and name not in BUILT_IN:
        raise InputError(unknown("recipe", name, BUILT_IN))
    if name is None:
        output.show(list(BUILT_IN), lambda names: print(*names, sep="\n"), json)
    else:
        output.show(Path(BUILT_IN[name]).read_text("utf-8"), lambda text: print(text, end=""), json)


@app.command()
def status(store: Store, name: Name = None, json: Json = False) -> None:
    """Show a store's datasets and features, with each feature's outcomes."""
    from featcache.features.status import store_status

    output.show(store_status(store, name), output.print_status, json)


@app.command()
def search(
    text: Annotated[str, Argument(metavar="TEXT", help="What is shown, or what is said.")],
    store: Store,
    top: Annotated[int, Option(metavar="K", help="How many clips to list.")] = 10,
    features: Annotated[list[str] | None, Option(metavar="A,B", help="Search only these.")] = None,
    name: Name = None,
    json: Json = False,
) -> None:
    """Find clips by their pictures and speech, each with its best moment."""
    from featcache.search import search

    hits = search(text, store, top=top, features=_names(features), name=name)
    output.show(hits, output.print_hits, json)


@app.command()
def evaluate(
    method: Annotated[str, Argument(metavar="METHOD", help="zero-shot")],
    store: Store,
    split: Annotated[
        str | None, Option(help="A split, or all. By default test, if there are splits.")
    ] = None,
    name: Name = None,
    json: Json = False,
) -> None:
    """Measure text-to-video and video-to-text retrieval from the cache alone."""
    from featcache.eval.zero_shot import evaluate_zero_shot

    if method != "zero-shot":
        raise InputError(unknown("method", method, ["zero-shot"]))
    output.show(
        evaluate_zero_shot(featcache.open(store, name), split), output.print_evaluation, json
    )


def _extraction(given: dict[str, Any]) -> dict[str, Any]:
    """The arguments that `plan` and `extract` share, as the Python calls take them."""
    settings = {}
    for assignment in given["settings"] or ():
        setting, equals, value = assignment.partition("=")
        if not equals:
            raise InputError(f"--set {assignment} has no value. Write it like clip.num_frames=32.")
        settings[setting.strip()] = value.strip()
    same = ("source", "store", "recipe", "media", "name", "class_prompt", "device", "retry_failed")
    return {name: given[name] for name in same} | {
        "features": _names(given["features"]),
        "settings": settings,
        "force": given["force"] or (),
    }


def _names(options: list[str] | None) -> list[str]:
    return " ".join(options or ()).replace(",", " ").split()


def _percent(text: str) -> float:
    try:
        percent = float(text.strip().removesuffix("%"))
    except ValueError:
        percent = -1
    if not 0 <= percent <= 100:
        raise InputError(f"--max-failed is a percentage from 0 to 100, not {text!r}.")
    return percent
