"""Numbers and users' texts as people read them, in a terminal or on a page."""

import re
from collections.abc import Mapping

_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def inert(text: str) -> str:
    """File names and transcripts cannot steer the terminal, or the direction of a line."""
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text)


def shortened(text: str, characters: int) -> str:
    return text[:characters] + "…" * (len(text) > characters)


def counted(counts: Mapping[str, int]) -> str:
    """Such as "1,200 ok, 3 damaged"."""
    return ", ".join(f"{count:,} {word}" for word, count in counts.items())


def clock(seconds: float) -> str:
    minutes, tenths = divmod(round(10 * seconds), 600)
    return f"{minutes}:{tenths / 10:04.1f}"


def size(size_bytes: float) -> str:
    from rich.filesize import decimal

    return decimal(round(size_bytes))


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"
