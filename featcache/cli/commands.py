"""All the commands. Each imports what it needs as it runs, so `--help` is quick."""

import typer

from featcache.cli import extracting, searching, storing, training

app = typer.Typer(
    help="Run frozen video, audio and text models once; search and evaluate from the cache.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

for _module in (extracting, searching, training, storing):
    app.add_typer(_module.commands)
