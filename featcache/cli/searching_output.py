"""How the results of a search are shown to people."""

from typing import TYPE_CHECKING

from featcache.cli.output import say, table
from featcache.wording import clock, shortened

if TYPE_CHECKING:
    from featcache.search import Hits

_CHARACTERS_SHOWN = 100


def print_hits(hits: "Hits") -> None:
    for title, text in (("Reasoning", hits.trace), ("Looking for", hits.description)):
        for line in [f"{title}:", *(f"  {each}" for each in text.splitlines())] if text else ():
            say(line)
    rows = [
        (
            *(
                f"{hit.score:.3f}",
                hit.id,
                "" if hit.time_seconds is None else clock(hit.time_seconds),
            ),
            f'"{shortened(hit.text, _CHARACTERS_SHOWN)}"' if hit.text else hit.matched,
            hit.path,
        )
        for hit in hits
    ]
    if rows:
        table(("score", "id", "at", "match", "path"), rows, [0, 2])
    else:
        say("Nothing matches.")
    if hits.how:
        say(hits.how)
