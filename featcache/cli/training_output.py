"""How the results of the training commands are shown to people."""

from typing import TYPE_CHECKING

from featcache.cli.output import say, table

if TYPE_CHECKING:
    from featcache.eval.zero_shot import Evaluation


def print_evaluation(result: "Evaluation") -> None:
    say(
        f"{result.dataset}, split {result.split}: {result.queries:,} captions against "
        f"{result.gallery:,} clips, from {' and '.join(result.features)}"
    )
    directions = {"text to video": result.t2v, "video to text": result.v2t}
    rows = [(name, *(f"{value:.1f}" for value in m.values())) for name, m in directions.items()]
    table(("", *result.t2v), rows, range(1, 6))
    if result.left_out:
        counts = ", ".join(f"{count:,} {status}" for status, count in result.left_out.items())
        say(f"Left out, with their captions: {counts}.")
