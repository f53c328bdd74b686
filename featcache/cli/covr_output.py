"""How the results of composed retrieval are shown to people."""

from typing import TYPE_CHECKING

from featcache.cli.output import say, table
from featcache.wording import counted

if TYPE_CHECKING:
    from featcache.eval.covr import CovrEvaluation


def print_covr_evaluation(result: "CovrEvaluation") -> None:
    clips = "clips" if result.gallery_of == "all" else "targets"
    say(
        f"{result.dataset}, split {result.split}: {result.queries:,} queries against "
        f"{result.gallery:,} {clips}, each without its own reference"
    )
    say(", ".join(f"{name}={value}" for name, value in result.method.items()))
    rows = [
        ["recall", *(f"{value:.2f}" for value in result.recall.values())],
        ["95 %", *(f"{low:.1f} to {high:.1f}" for low, high in result.intervals.values()), ""],
    ]
    table(["", *result.recall], rows, range(1, 6))
    if result.failed_queries:
        say(f"Counted as misses: {counted(result.failed_queries)}.")
    if result.left_out:
        say(f"Left out of the gallery, which makes it easier: {counted(result.left_out)}.")
    if result.unstructured_traces:
        say(f"Traces not in five valid slots, and used as written: {result.unstructured_traces:,}.")
    if (judge := result.judge) and judge.rated:
        criteria = ", ".join(f"{name} {value:.1f}" for name, value in judge.criteria.items())
        say(f"{judge.model} rates {judge.rated:,} traces {judge.score} of 10: {criteria}.")
        say(judge.note)
    if judge and judge.unrated:
        say(f"Traces not rated: {judge.unrated:,}. For the first, {judge.first_fault}.")
