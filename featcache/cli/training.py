"""The commands that train and evaluate methods."""

from typing import Annotated

import typer
from typer import Argument, Option

import featcache
from featcache.cli import output
from featcache.cli.options import Json, Name, Store
from featcache.cli.training_output import print_evaluation
from featcache.errors import InputError, unknown

commands = typer.Typer()


@commands.command()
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
    output.show(evaluate_zero_shot(featcache.open(store, name), split), print_evaluation, json)
