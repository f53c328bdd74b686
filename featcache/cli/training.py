"""The commands that train and evaluate methods."""

from typing import Annotated, Any

import typer
from typer import Argument, Option

from featcache.cli import output
from featcache.cli.covr_output import print_covr_evaluation
from featcache.cli.options import Device, Json, Name, Store, assignments
from featcache.cli.training_output import print_evaluation, print_training
from featcache.errors import FeatcacheError
from featcache.methods import METHODS

commands = typer.Typer()

Settings = Annotated[
    list[str] | None, Option("--set", metavar="NAME=VALUE", help="A method's setting. Repeatable.")
]


@commands.command()
def train(
    method: Annotated[str, Argument(metavar="METHOD", help=", ".join(METHODS))],
    store: Store,
    out: Annotated[str, Option(metavar="RUN", help="The run's folder. A stopped run resumes.")],
    settings: Settings = None,
    name: Name = None,
    device: Device = "auto",
    processes: Annotated[int, Option(metavar="N", help="Split each batch over N GPUs.")] = 1,
    json: Json = False,
) -> None:
    """Train a method from the cache alone."""
    from featcache.train import train

    options: dict[str, Any] = {"name": name, "device": device, "processes": processes}
    try:
        result = train(method, store, out, settings=assignments(settings, "epochs=1"), **options)
    except KeyboardInterrupt:
        raise FeatcacheError("Stopped. Run again to resume from the last checkpoint.") from None
    output.show(result, print_training, json)


@commands.command()
def evaluate(
    method: Annotated[str, Argument(metavar="METHOD|RUN", help="zero-shot, covr-r or a run.")],
    store: Store,
    split: Annotated[
        str | None, Option(help="A split, or all. By default test, if there are splits.")
    ] = None,
    epoch: Annotated[str, Option(metavar="best|last", help="Which of a run's models.")] = "best",
    settings: Settings = None,
    name: Name = None,
    device: Device = "auto",
    json: Json = False,
) -> None:
    """Measure retrieval in both directions, and classification, from the cache alone."""
    from featcache.eval import Evaluation, evaluate

    options: dict[str, Any] = {"split": split, "name": name, "epoch": epoch, "device": device}
    result = evaluate(
        method, store, settings=assignments(settings, "features.media=clap"), **options
    )
    if isinstance(result, Evaluation):
        output.show(result, print_evaluation, json)
    else:
        output.show(result, print_covr_evaluation, json)
