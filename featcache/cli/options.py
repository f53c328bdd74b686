"""The options that several commands share."""

from typing import Annotated

from typer import Argument, Option

from featcache.errors import InputError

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
Backend = Annotated[
    str | None,
    Option(metavar="zarr|hdf5", help="The format of new segments. The store remembers it."),
]
Cluster = Annotated[
    str | None,
    Option(metavar="local[:N]|ADDRESS|FILE", help="Dask workers: here, running, or in a queue."),
]
Shard = Annotated[str | None, Option(metavar="i/N", help="Do one task's share of a job array.")]
Prefect = Annotated[
    bool, Option("--prefect", help="Run as a Prefect flow, on an embedded server if need be.")
]
MaxFailed = Annotated[
    str, Option(metavar="PERCENT", help="Exit with 3 if more of the items fail in this run.")
]
RetryFailed = Annotated[
    bool, Option("--retry-failed", help="Try damaged and unreadable items again.")
]
Force = Annotated[list[str] | None, Option(metavar="ID", help="Recompute this item. Repeatable.")]
Json = Annotated[bool, Option("--json", help="Print one JSON value.")]


def names(options: list[str] | None) -> list[str]:
    return " ".join(options or ()).replace(",", " ").split()


def assignments(options: list[str] | None, example: str) -> dict[str, str]:
    settings = {}
    for assignment in options or ():
        setting, equals, value = assignment.partition("=")
        if not equals:
            raise InputError(f"--set {assignment} has no value. Write it like {example}.")
        settings[setting.strip()] = value.strip()
    return settings
