"""How the results of the searching commands are shown to people."""

from typing import TYPE_CHECKING

from featcache.cli.output import say, table

if TYPE_CHECKING:
    from featcache.search import Hit


def print_hits(hits: list["Hit"]) -> None:
    if not hits:
        say("Nothing matches.")
        return
    rows = []
    for hit in hits:
        minutes, tenths = divmod(round(10 * hit.time_seconds), 600)
        match = "picture" if hit.text is None else f'"{hit.text}"'
        rows.append((f"{hit.score:.3f}", hit.id, f"{minutes}:{tenths / 10:04.1f}", match))
    table(("score", "id", "at", "match"), rows, [0, 2])
