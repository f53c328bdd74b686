"""One value of a table as text. A bad one raises `ValueError`, to which callers add the row."""

import math
import re
import unicodedata
from datetime import timedelta
from decimal import Decimal
from typing import Any

from featcache.datasets.limits import LONG_TEXT, MAX_TEXT_CHARACTERS

NOT_TEXT = re.compile("[\0\ud800-\udfff]")
_SPREADSHEET_ERRORS = ("#NAME?", "#REF!", "#VALUE!", "#N/A", "Err:")


def cell_text(cell: Any, column: str) -> str | None:
    if cell is None or (isinstance(cell, float) and math.isnan(cell)):
        return None
    if isinstance(cell, float) and cell.is_integer():  # pandas stores integers with gaps so
        cell = int(cell)
    if isinstance(cell, timedelta):
        cell = cell.total_seconds()
    if not isinstance(cell, str | int | float | Decimal):
        raise ValueError(f"{column} must be text or a number, not {cell!r:.200}.")
    text = str(cell).strip()
    if len(text) > MAX_TEXT_CHARACTERS:
        raise ValueError(f"the {column} {LONG_TEXT}.")
    if column in ("split", "label"):  # the same word, however its accents were typed
        text = unicodedata.normalize("NFC", text)
    if NOT_TEXT.search(text):
        raise ValueError(f"{column} {text!r} holds a character that is not text.")
    return text or None


def required_text(cell: Any, column: str) -> str:
    text = cell_text(cell, column)
    if text is None:
        raise ValueError(f"the {column} is empty. Give it on every row.")
    if text.startswith(_SPREADSHEET_ERRORS):
        raise ValueError(
            f"the {column} is {text!r}: a spreadsheet took the real one for a formula. "
            "Import that column as text."
        )
    return text
