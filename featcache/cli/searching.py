"""The search command."""

from dataclasses import asdict
from typing import Annotated, Any

import typer
from typer import Argument, Option

from featcache.cli import output
from featcache.cli.options import Device, Json, Name, Store, names
from featcache.cli.searching_output import print_hits

commands = typer.Typer()


@commands.command()
def search(
    store: Store,
    text: Annotated[
        list[str] | None, Argument(metavar="TEXT", help="What is shown, said or heard.")
    ] = None,
    like: Annotated[
        str | None, Option(metavar="FILE", help="An example clip, sound or image.")
    ] = None,
    edit: Annotated[
        str | None, Option(metavar="TEXT", help="How the result differs from it.")
    ] = None,
    run: Annotated[
        str | None, Option("--run", metavar="RUN", help="Score with this trained run.")
    ] = None,
    top: Annotated[int, Option(metavar="K", help="How many clips to list.")] = 10,
    features: Annotated[list[str] | None, Option(metavar="A,B", help="Search only these.")] = None,
    name: Name = None,
    device: Device = "auto",
    json: Json = False,
) -> None:
    """Find clips by a text or an example, each with its best moment."""
    from featcache.search import search

    options: dict[str, Any] = {"like": like, "edit": edit, "run": run, "top": top, "name": name}
    hits = search(
        " ".join(text) if text else None, store, features=names(features), device=device, **options
    )
    about = {key: value for key, value in vars(hits).items() if value}
    output.show([asdict(hit) | about for hit in hits], lambda _: print_hits(hits), json)
