"""Finding the file that a manifest's row means."""

import os
import unicodedata
from collections import defaultdict
from functools import cached_property
from pathlib import Path

from featcache.datasets.folder import find_files


class MediaFolder:
    """Both look-ups return a path even where no file is: a missing file is reported per item."""

    def __init__(self, root: Path) -> None:
        self._root = root

    def by_path(self, written: str) -> str:
        """The file at `written`, which may have been typed on Windows or macOS."""
        slashed = written.replace("\\", "/")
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
        for relative, path in find_files(self._root):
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


def composed(text: str) -> str:
    return unicodedata.normalize("NFC", text)
