"""Printing results, for people or as JSON."""

import json
import os
import sys
import traceback
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict
from typing import Any, TypeVar

import featcache
from featcache.wording import inert

T = TypeVar("T")


def show(result: T, for_people: Callable[[T], None], as_json: bool) -> None:
    if as_json:
        print(json.dumps(result, default=asdict))
    else:
        for_people(result)


def say(text: str = "") -> None:
    print(inert(text), flush=True)


def print_error(message: str, as_json: bool = False) -> None:
    print(f"Error: {inert(message)}", file=sys.stderr)
    if as_json:
        print(json.dumps({"error": message}))


def print_users_frames(error: Exception) -> bool:
    """The part of the traceback that lies in a user's own feature, if any does."""
    frames, ours = traceback.extract_tb(error.__traceback__), os.path.dirname(featcache.__file__)
    last = max(n for n, frame in enumerate(frames) if frame.filename.startswith(ours + os.sep))
    called = frames[last].filename.endswith(("teachers/custom.py", "teachers/user_code.py"))
    theirs = [each for each in frames[last + 1 :] if called and "importlib" not in each.filename]
    sys.stderr.writelines(traceback.format_list(theirs))
    return bool(theirs)


def table(
    header: Sequence[str], rows: Iterable[Sequence[Any]], numeric: Sequence[int] = ()
) -> None:
    """Never cut or wrapped, so that ids can be copied."""
    from rich.cells import cell_len

    cells = [
        [f"{c:,}" if isinstance(c, int) else inert(str(c)) for c in row] for row in (header, *rows)
    ]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        gaps = [" " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True)]
        padded = (gaps[i] + cell if i in numeric else cell + gaps[i] for i, cell in enumerate(row))
        say("  ".join(padded).rstrip())
