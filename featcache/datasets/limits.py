"""The longest texts and manifest rows that we take, and finding a longer row in little memory."""

from pathlib import Path

MAX_TEXT_CHARACTERS = 100_000
MAX_ROW_BYTES = 4 * 2**20

LONG_TEXT = f"is past the limit of {MAX_TEXT_CHARACTERS:,} characters"
LONG_ROW = f"the row is past the limit of {MAX_ROW_BYTES // 2**20} MB."


def first_long_line(path: Path, limit_bytes: int = MAX_ROW_BYTES) -> int | None:
    """Its number."""
    number, rest = 1, b""
    with path.open("rb") as file:
        # A line that is too long fills the whole of one such block.
        while block := rest + file.read(limit_bytes + 1 - len(rest)):
            end = max(block.rfind(b"\n"), block.rfind(b"\r"))
            if end < 0:
                return number if len(block) > limit_bytes else None
            number, rest = number + block.count(b"\n"), block[end + 1 :]
    return None
