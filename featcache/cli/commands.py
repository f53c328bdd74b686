"""All the commands. Each imports what it needs as it runs, so `--help` is quick."""

from typing import Annotated

import typer

from featcache.cli import extracting, searching, storing, training

app = typer.Typer(
    help="Run frozen video, audio and text models once; search and evaluate from the cache.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"featcache {version('featcache')}")
        raise typer.Exit


@app.callback()
def _main(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    pass


for _module in (extracting, searching, training, storing):
    app.add_typer(_module.commands)
