"""A manifest's rows as items."""

import difflib
import re
from decimal import Decimal
from pathlib import Path
from typing import Any

from featcache.datasets.cells import cell_text, required_text
from featcache.datasets.dataset import Item
from featcache.datasets.locate import MediaFolder
from featcache.datasets.tables import read_rows, row_error
from featcache.errors import InputError

_COLUMNS = ("id", "path", "caption", "split", "label", "start", "end", "text", "target_id")


def manifest_items(path: Path, folder: MediaFolder) -> list[Item]:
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
            item_id = required_text(cells.get("id"), "id")
            first, known, captions = entries.setdefault(item_id, (number, {}, []))
            for column, value in _facts(cells).items():
                if value is not None and known.setdefault(column, value) != value:
                    raise ValueError(
                        f"id {item_id!r} has {column} {value!r} here but {known[column]!r} "
                        f"above (from row {first}). Give different items different ids."
                    )
            captions.extend(_captions(cells.get("caption")))
        for item_id, (number, known, captions) in entries.items():  # noqa: B007
            target = known.get("target_id")
            if target == item_id:
                raise ValueError(f"id {item_id!r} is its own target_id.")
            if target is not None and target not in entries:
                raise ValueError(f"target_id {target!r} names no item. Give it a row of its own.")
            items.append(_item(item_id, known, captions, folder))
            known.clear()  # a million of them weigh more than the items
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
    others = {column: known.get(column) for column in ("split", "label", "text", "target_id")}
    return Item(item_id, file, start, end, captions=tuple(captions), **others)


def _check_columns(columns: list[str]) -> None:
    """Other columns are ignored, so a misspelt one would lose its values in silence."""
    if "id" not in columns:
        raise ValueError(f"no 'id' column among {', '.join(columns)}.")
    absent = [name for name in _COLUMNS if name not in columns]
    for column in set(columns) - set(_COLUMNS):
        meant = difflib.get_close_matches(column, set(absent) - {"target_id"}, n=1, cutoff=0.8)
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
    "target_id": r"target[ _-]?ids?",  # not `target`, which is often a class number
}


def _facts(cells: dict[str, Any]) -> dict[str, Any]:
    """What every row of one id must agree on."""
    split = cell_text(cells.get("split"), "split")
    return {
        "path": cell_text(cells.get("path"), "path"),
        "split": split and split.lower(),
        "label": cell_text(cells.get("label"), "label"),
        "start": _seconds(cells.get("start"), "start"),
        "end": _seconds(cells.get("end"), "end"),
        "text": cell_text(cells.get("text"), "text"),
        "target_id": cell_text(cells.get("target_id"), "target_id"),
    }


def _captions(cell: Any) -> list[str]:
    texts = (cell_text(value, "caption") for value in (cell if isinstance(cell, list) else [cell]))
    return [text for text in texts if text]


def _seconds(cell: Any, column: str) -> float | None:
    text = None if cell is None else cell_text(cell, column)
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
