"""A manifest's rows as items."""

import difflib
import math
import re
import unicodedata
from datetime import timedelta
from decimal import Decimal
from pathlib import Path
from typing import Any

from featcache.datasets.dataset import Item
from featcache.datasets.locate import MediaFolder
from featcache.datasets.tables import read_rows, row_error
from featcache.errors import InputError

_COLUMNS = ("id", "path", "caption", "split", "label", "start", "end")
_SPREADSHEET_ERRORS = ("#NAME?", "#REF!", "#VALUE!", "#N/A", "Err:")


def manifest_items(path: Path, media: Path) -> list[Item]:
    """One item for each id, in order of first mention, with the captions of all its rows."""
    entries: dict[str, tuple[int, dict[str, Any], list[str]]] = {}
    checked: set[str] = set()
    items = []
    number = 0
    try:
        for number, cells in read_rows(path, "id"):
            if not checked.issuperset(cells):
                _check_columns(list(cells))
                checked.update(cells)
            first, known, captions = entries.setdefault(_id(cells), (number, {}, []))
            for column, value in _facts(cells).items():
                if value is not None and known.setdefault(column, value) != value:
                    raise ValueError(
                        f"id {_id(cells)!r} has {column} {value!r} here but {known[column]!r} "
                        f"above (from row {first}). Give different items different ids."
                    )
            captions.extend(_captions(cells.get("caption")))
        folder = MediaFolder(media)
        for item_id, (number, known, captions) in entries.items():  # noqa: B007
            items.append(_item(item_id, known, captions, folder))
    except InputError:
        raise
    except ValueError as error:
        raise row_error(path, number, str(error)) from None
    if not items:
        raise InputError(f"{path} lists no items.")
    return items


def _item(item_id: str, known: dict[str, Any], captions: list[str], folder: MediaFolder) -> Item:
    start, end = known.get("start") or None, known.get("end")
    if end is not None and end <= (start or 0):
        raise ValueError(f"end ({end:g}) must come after start ({start or 0:g}).")
    file = folder.by_path(known["path"]) if "path" in known else folder.by_id(item_id)
    return Item(item_id, file, start, end, known.get("split"), known.get("label"), tuple(captions))


def _check_columns(columns: list[str]) -> None:
    """Other columns are ignored, so a misspelt one would lose its values in silence."""
    if "id" not in columns:
        raise ValueError(f"no 'id' column among {', '.join(columns)}.")
    absent = [name for name in _COLUMNS if name not in columns]
    for column in set(columns) - set(_COLUMNS):
        meant = difflib.get_close_matches(column, absent, n=1, cutoff=0.8)
        meant += [name for name in absent if re.fullmatch(_ALIASES.get(name, name), column)]
        if meant:
            raise ValueError(
                f"the column {column!r} would be ignored. If it holds the {meant[0]}, name it "
                f"{meant[0]!r}; if not, give it a name less like that."
            )


_ALIASES = {
    "path": r"(file|video|audio|media)[ _]?path",
    "start": r"start[ _]?(time|s|secs?|seconds|\(s\))",
    "end": r"end[ _]?(time|s|secs?|seconds|\(s\))",
}


def _id(cells: dict[str, Any]) -> str:
    item_id = _text(cells.get("id"), "id")
    if item_id is None:
        raise ValueError("the id is empty. Repeat the id on each of its rows.")
    if item_id.startswith(_SPREADSHEET_ERRORS):
        raise ValueError(
            f"the id is {item_id!r}: a spreadsheet took the real one for a formula. "
            "Import that column as text."
        )
    return item_id


def _facts(cells: dict[str, Any]) -> dict[str, Any]:
    """What every row of one id must agree on."""
    split = _text(cells.get("split"), "split")
    return {
        "path": _text(cells.get("path"), "path"),
        "split": split and split.lower(),
        "label": _text(cells.get("label"), "label"),
        "start": _seconds(cells.get("start"), "start"),
        "end": _seconds(cells.get("end"), "end"),
    }


def _captions(cell: Any) -> list[str]:
    texts = (_text(value, "caption") for value in (cell if isinstance(cell, list) else [cell]))
    return [text for text in texts if text]


def _text(cell: Any, column: str) -> str | None:
    if cell is None or (isinstance(cell, float) and math.isnan(cell)):
        return None
    if isinstance(cell, float) and cell.is_integer():  # pandas stores integers with gaps so
        cell = int(cell)
    if isinstance(cell, timedelta):
        cell = cell.total_seconds()
    if not isinstance(cell, str | int | float | Decimal):
        raise ValueError(f"{column} must be text or a number, not {cell!r}.")
    text = str(cell).strip()
    if column in ("split", "label"):  # the same word, however its accents were typed
        text = unicodedata.normalize("NFC", text)
    if re.search("[\0\ud800-\udfff]", text):
        raise ValueError(f"{column} {text!r} holds a character that is not text.")
    return text or None


def _seconds(cell: Any, column: str) -> float | None:
    text = _text(cell, column)
    if text is None or text.lower() == "nan":
        return None
    if re.fullmatch(r"[1-9]\d{0,2},\d{3}", text):
        raise ValueError(
            f"{column} {text!r} could be {text.replace(',', '.')} or {text.replace(',', '')} "
            "seconds. Write it as one of those."
        )
    number = text.replace(",", ".")
    if not re.fullmatch(r"(\d+:){0,2}\+?(\d+\.?\d*|\.\d+)([eE][-+]?\d\d?)?", number):
        raise ValueError(f"{column} {text!r} is not a time. Write seconds (83.5) or 1:23.5.")
    parts = reversed(number.split(":"))
    return float(sum(Decimal(part) * 60**place for place, part in enumerate(parts)))
