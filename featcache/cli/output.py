"""Printing results, for people or as JSON."""

import json
import re
import sys
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict
from typing import Any, TypeVar

T = TypeVar("T")

_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def show(result: T, for_people: Callable[[T], None], as_json: bool) -> None:
    if as_json:
        print(json.dumps(result, default=asdict))
    else:
        for_people(result)


def _safe(text: str) -> str:
    """File names and transcripts cannot steer the terminal."""
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text)


def say(text: str = "") -> None:
    print(_safe(text), flush=True)


def print_error(message: str, as_json: bool = False) -> None:
    print(f"Error: {_safe(message)}", file=sys.stderr)
    if as_json:
        print(json.dumps({"error": message}))


def table(
    header: Sequence[str], rows: Iterable[Sequence[Any]], numeric: Sequence[int] = ()
) -> None:
    """Never cut or wrapped, so that ids can be copied."""
    from rich.cells import cell_len

    cells = [
        [f"{c:,}" if isinstance(c, int) else _safe(str(c)) for c in row] for row in (header, *rows)
    ]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        gaps = [" " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True)]
        padded = (gaps[i] + cell if i in numeric else cell + gaps[i] for i, cell in enumerate(row))
        say("  ".join(padded).rstrip())


def size(size_bytes: int) -> str:
    from rich.filesize import decimal

    return decimal(size_bytes)


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"
