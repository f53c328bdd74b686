"""The commands that look after a store."""

import typer

from featcache.cli import output
from featcache.cli.options import Json, Name, Store
from featcache.cli.storing_output import print_status

commands = typer.Typer()


@commands.command()
def status(store: Store, name: Name = None, json: Json = False) -> None:
    """Show a store's datasets and features, with each feature's outcomes."""
    from featcache.features.status import store_status

    output.show(store_status(store, name), print_status, json)
