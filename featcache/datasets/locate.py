"""Finding the file that a manifest's row means."""

import os
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path

import xxhash

from featcache.datasets.folder import find_files


class MediaFolder:
    """Both look-ups return a path even where no file is: a missing file is reported per item."""

    def __init__(self, root: Path) -> None:
        self._root, self._start = root, os.path.join(root, "")
        self._names, self._guessed = "", False

    @property
    def depends_on(self) -> str | None:
        """As `Dataset.depends_on`, for the look-ups so far."""
        return None if self._guessed else self._names

    def by_path(self, written: str) -> str:
        """The file at `written`, which may have been typed on Windows or macOS."""
        slashed = written.replace("\\", "/")
        if written[0] != "~" and written == composed(slashed) == unicodedata.normalize(
            "NFD", slashed
        ):
            return os.path.normpath(written if written[0] == "/" else self._start + written)
        self._guessed = True
        forms = (written, composed(slashed), unicodedata.normalize("NFD", slashed))
        paths = [os.path.normpath(os.path.join(self._root, os.path.expanduser(f))) for f in forms]
        return next(filter(os.path.lexists, paths), paths[0])

    def by_id(self, item_id: str) -> str:
        """`<id>` or `<id>.<extension>` in the folder, or else the one such file below it."""
        name = composed(item_id.replace("\\", "/"))
        by_relative_path, by_name = self._files
        found = by_relative_path.get(name) or by_name.get(name, [])
        if len(found) > 1:
            raise ValueError(
                f"id {item_id!r} fits {' and '.join(sorted(found)[:2])}. "
                "Add a 'path' column, or write the id with its folder and extension."
            )
        if not found and name in self._without_zeros:
            raise ValueError(
                f"id {item_id!r} has no file, but {self._without_zeros[name]} exists. A "
                "spreadsheet may have dropped the leading zeros; import that column as text."
            )
        return found[0] if found else os.path.join(self._root, item_id)

    @cached_property
    def _files(self) -> tuple[dict[str, list[str]], dict[str, list[str]]]:
        by_relative_path, by_name = defaultdict(list), defaultdict(list)
        files = list(find_files(self._root))
        self._names = _digest(relative for relative, _ in files)
        for relative, path in files:
            whole = composed(relative)
            for form in (whole, whole.rpartition(".")[0]):
                by_relative_path[form].append(path)
                if "/" in form:
                    by_name[form.rpartition("/")[2]].append(path)
        return by_relative_path, by_name

    @cached_property
    def _without_zeros(self) -> dict[str, str]:
        return {
            name.lstrip("0") or "0": paths[0]
            for files in self._files
            for name, paths in files.items()
            if name.isdigit() and name.startswith("0")
        }


def names_digest(root: Path) -> str:
    """Of the names of the media files in and below `root`."""
    return _digest(relative for relative, _ in find_files(root))


def _digest(names: Iterable[str]) -> str:
    return xxhash.xxh3_128_hexdigest(os.fsencode("\0".join(names)))


def composed(text: str) -> str:
    return unicodedata.normalize("NFC", text)
