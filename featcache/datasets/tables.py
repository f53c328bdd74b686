"""Reading the rows of a CSV, TSV, JSON Lines or Parquet file as people save them."""

import contextlib
import csv
import io
import itertools
import json
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from featcache.datasets.limits import LONG_ROW, LONG_TEXT, MAX_ROW_BYTES, first_long_line
from featcache.errors import InputError

Row = tuple[int, dict[str, Any]]  # its number as an editor shows it; cells by lower-case column

_DELIMITERS = ",;\t|"
_MAX_TITLE_ROWS = 50
_PARQUET_BATCH_ROWS = 32


def row_error(path: Path, number: int, cause: str) -> InputError:
    return InputError(f"{path}, row {number}: {cause}")


def read_text(path: Path) -> str:
    try:
        return decode(path, path.read_bytes())
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None


def _read_lines(path: Path) -> str:
    with contextlib.suppress(OSError):  # which reading it reports
        if number := first_long_line(path):
            raise row_error(path, number, LONG_ROW)
    return read_text(path)


def decode(path: Path, content: bytes) -> str:
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        number = error.object.count(b"\n", 0, error.start) + 1
        cause = "this is not UTF-8 text. Save it as UTF-8 (in Excel, 'CSV UTF-8')."
        raise row_error(path, number, cause) from None


def read_rows(path: Path, key: str) -> Iterator[Row]:
    """The rows that hold anything. In delimited text the header is the first row naming `key`."""
    reader = _READERS.get(path.suffix.lower())
    if reader is None:
        raise InputError(
            f"{path} is neither a folder nor a manifest ({', '.join(_READERS)}). "
            "For one media file, give its folder or list it in a manifest."
        )
    return reader(path, key)


def _column(name: str) -> str:
    return name.replace("\ufeff", "").strip().lower()


def _columns(path: Path, number: int, names: list[str]) -> list[str]:
    columns = [_column(name) for name in names]
    for column in filter(None, columns):
        if columns.count(column) > 1:
            raise row_error(path, number, f"there are two {column!r} columns; keep one.")
    return columns


def _find_header(path: Path, text: str, key: str) -> tuple[int, str]:
    """The number of lines above the header, and the delimiter."""
    lines = itertools.islice(io.StringIO(text[: 2**20], newline=None), _MAX_TITLE_ROWS)
    for skipped, line in enumerate(lines):
        cells = {d: [_column(cell).strip('"') for cell in line.split(d)] for d in _DELIMITERS}
        fitting = [d for d in _DELIMITERS if key in cells[d]]
        if fitting:
            default = "\t" if path.suffix.lower() == ".tsv" else ","
            return skipped, max(fitting, key=lambda d: (len(cells[d]), d == default))
    if "\0" in text[:100]:
        raise row_error(path, 1, "this is not UTF-8 text. Save it as UTF-8.")
    first = next(iter(text[:1000].strip().splitlines()), "")
    raise row_error(path, 1, f"no header row names {key!r}. The file starts {first!r}.")


def _delimited(path: Path, key: str) -> Iterator[Row]:
    return delimited_rows(path, _read_lines(path), key)


def delimited_rows(path: Path, text: str, key: str) -> Iterator[Row]:
    """`read_rows` for text that was unpacked from `path`."""
    skipped, delimiter = _find_header(path, text, key)
    lines = list(io.StringIO(text, newline=None))[skipped:]
    records = _records(path, lines, skipped, delimiter)
    number, header = next(records)
    columns = _columns(path, number, header)
    last = max(index for index, column in enumerate(columns) if column)
    for number, cells in records:
        if any(cell.strip() for cell in cells[last + 1 :]):
            cause = f"more cells than the header's {last + 1}. Quote text that holds {delimiter!r}."
            raise row_error(path, number, cause)
        is_header = all(_column(cell) == name for cell, name in zip(cells, columns, strict=False))
        is_fence = cells == ["```"]  # of a table that was pasted from Markdown
        if any(cell.strip() for cell in cells) and not (is_header or is_fence):
            yield number, dict(zip(columns, cells, strict=False))


def _records(
    path: Path, lines: list[str], skipped: int, delimiter: str
) -> Iterator[tuple[int, list[str]]]:
    # Spaces at the end of a row are padding, which a strict reader refuses after a quote.
    quotes = itertools.accumulate(line.count('"') for line in lines)
    trimmed = (
        line if count % 2 else line.rstrip() for line, count in zip(lines, quotes, strict=True)
    )
    reader = csv.reader(trimmed, delimiter=delimiter, skipinitialspace=True, strict=True)
    while True:
        number = skipped + reader.line_num + 1
        try:
            yield number, next(reader)
        except StopIteration:
            return
        except csv.Error as error:
            cause = f'{error}. A cell that starts with " must end with one, and doubles any inside.'
            if "field limit" in str(error):
                cause = f'a cell {LONG_TEXT}, or starts with a " that is never closed.'
            raise row_error(path, number, cause) from None


def _json_lines(path: Path, key: str) -> Iterator[Row]:
    for number, line in enumerate(io.StringIO(_read_lines(path), newline=None), 1):
        if not line.strip():
            continue
        try:
            # Numbers stay as written: the id 1.10 is not the id 1.1.
            record = json.loads(line, parse_int=str, parse_float=str)
        except json.JSONDecodeError as error:
            cause = f"not JSON ({error.msg}). Write one object a line."
            raise row_error(path, number, cause) from None
        except RecursionError:
            raise row_error(path, number, "it is nested too deeply.") from None
        if not isinstance(record, dict):
            raise row_error(path, number, f'expected an object, such as {{"{key}": "a"}}.')
        yield number, dict(zip(_columns(path, number, list(record)), record.values(), strict=True))


def _parquet(path: Path, key: str) -> Iterator[Row]:
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        file = pq.ParquetFile(path)
        columns, number = _columns(path, 1, file.schema_arrow.names), 1
        for group in map(file.metadata.row_group, range(file.num_row_groups)):
            if group.total_byte_size > max(1, group.num_rows) * MAX_ROW_BYTES:
                raise row_error(path, number, f"from here on, {LONG_ROW}")
            number += group.num_rows
        # A few rows at a time, because a small file can repeat one huge value.
        batches = (b.rename_columns(columns) for b in file.iter_batches(_PARQUET_BATCH_ROWS))
        yield from enumerate((row for batch in batches for row in batch.to_pylist()), 1)
    except (OSError, pa.ArrowException) as error:
        raise InputError(f"Cannot read {path} as Parquet: {error}") from None


_READERS: dict[str, Callable[[Path, str], Iterator[Row]]] = {
    ".csv": _delimited,
    ".tsv": _delimited,
    ".txt": _delimited,
    ".jsonl": _json_lines,
    ".ndjson": _json_lines,
    ".parquet": _parquet,
}
