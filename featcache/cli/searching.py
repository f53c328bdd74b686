"""The search command."""

from typing import Annotated

import typer
from typer import Argument, Option

from featcache.cli import output
from featcache.cli.options import Json, Name, Store, names
from featcache.cli.searching_output import print_hits

commands = typer.Typer()


@commands.command()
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

    hits = search(text, store, top=top, features=names(features), name=name)
    output.show(hits, print_hits, json)
