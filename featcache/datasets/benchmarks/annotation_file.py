"""Reading one annotation file. Every fault names the file and, where there is one, the place."""

import collections
import gzip
import io
import json
import pickle
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from featcache.datasets.cells import NOT_TEXT, cell_text, required_text
from featcache.datasets.tables import decode, delimited_rows, row_error
from featcache.errors import InputError


@dataclass(frozen=True)
class AnnotationFile:
    outer: Path
    member: str | None = None  # its name inside a zip

    @classmethod
    def within(cls, outer: Path, name: str) -> list["AnnotationFile"]:
        if outer.suffix.lower() != ".zip":
            return [cls(outer)]
        with _reading(outer), zipfile.ZipFile(outer) as archive:
            members = archive.namelist()
        return [cls(outer, m) for m in members if m.rpartition("/")[2].lower() == name.lower()]

    @property
    def path(self) -> Path:
        return self.outer / (self.member or "").lstrip("/")

    def error(self, cause: str) -> InputError:
        return InputError(f"{self.path}: {cause}")

    def content(self) -> bytes:
        with _reading(self.path):
            if self.member:
                with zipfile.ZipFile(self.outer) as archive:
                    return archive.read(self.member)
            content = self.outer.read_bytes()
            return gzip.decompress(content) if self.outer.suffix.lower() == ".gz" else content

    def lines(self) -> list[tuple[int, str]]:
        """(number, line) of each line that holds anything."""
        lines = enumerate(io.StringIO(self._text(), newline=None), 1)
        return self._some([(n, line) for n, raw in lines if (line := raw.strip("\ufeff").strip())])

    def rows(self, *columns: str) -> list[list[str]]:
        """The named columns of a delimited table. None may be empty."""
        rows = []
        for number, cells in delimited_rows(self.path, self._text(), columns[0]):
            try:
                rows.append([required_text(cells[column], column) for column in columns])
            except KeyError as error:
                raise row_error(self.path, number, f"there is no {error} cell.") from None
            except ValueError as error:
                raise row_error(self.path, number, str(error)) from None
        return self._some(rows)

    def json(self) -> Any:
        try:
            return json.loads(self._text())
        except json.JSONDecodeError as error:
            place = f"line {error.lineno}, column {error.colno}"
            raise self.error(f"not JSON at {place} ({error.msg}). Is the file complete?") from None
        except RecursionError:
            raise self.error("this JSON is nested too deeply.") from None

    def pickle(self) -> Any:
        content = self.content()
        try:
            return _PlainUnpickler(io.BytesIO(content), encoding="utf-8").load()
        except Exception as error:  # a damaged pickle can raise anything
            raise self.error(f"not a pickle of plain lists, dicts and text ({error}).") from None

    def columns(self, records: Any, *keys: str) -> list[list[str]]:
        """For each key, its text in each of a list of objects. Only the last may be empty."""
        columns = [self.texts(self.values(records, key), key) for key in keys]
        for key, column in zip(keys[:-1], columns, strict=False):
            if not all(column):
                raise self.error(f"{key!r} is empty in object {column.index('') + 1}.")
        return columns

    def values(self, records: Any, key: str) -> list[Any]:
        if not isinstance(records, list):
            raise self.error(f"expected a list of objects with {key!r}.")
        try:
            return self._some([record[key] for record in records])
        except (KeyError, TypeError):
            fits = [isinstance(record, dict) and key in record for record in records]
            raise self.error(f"object {fits.index(False) + 1} has no {key!r}.") from None

    def texts(self, values: Any, what: str) -> list[str]:
        if not isinstance(values, list | tuple):
            raise self.error(f"{what} must be a list, not {values!r:.60}.")
        if set(map(type, values)) == {str} and not NOT_TEXT.search("".join(values)):
            return list(map(str.strip, values))  # the same as below, in bulk
        try:
            return [cell_text(value, what) or "" for value in values]
        except ValueError as error:
            raise self.error(str(error)) from None

    def mapping(self, value: Any, what: str) -> Mapping[str, Any]:
        if not isinstance(value, dict) or not value:
            raise self.error(f"expected an object with {what}.")
        return value

    def _text(self) -> str:
        return decode(self.path, self.content())

    def _some(self, entries: list[Any]) -> list[Any]:
        if not entries:
            raise self.error("this file lists nothing.")
        return entries


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"Cannot read {path}: {getattr(error, 'strerror', 0) or error}.") from None


class _PlainUnpickler(pickle.Unpickler):
    """Builds containers and nothing else, so a file cannot run code."""

    def find_class(self, module: str, name: str) -> Any:
        if module == "collections" and name in ("OrderedDict", "defaultdict"):
            return getattr(collections, name)
        if module in ("builtins", "__builtin__") and name == "list":
            return list
        raise pickle.UnpicklingError(f"it asks for {module}.{name}")
