"""How the results of training and evaluation are shown to people."""

import shlex
from typing import TYPE_CHECKING

from featcache.cli.output import say, table
from featcache.wording import counted, duration

if TYPE_CHECKING:
    from featcache.eval import Evaluation
    from featcache.eval.measures import Measures
    from featcache.train import Training


def print_training(result: "Training") -> None:
    say(f"{result.method} on {result.dataset}, from {', '.join(result.features.values())}")
    for name, part in (result.parts or {"": result}).items():
        say(
            f"{name}{': ' * bool(name)}{part.examples:,} examples of {part.items:,} items; "
            f"{part.steps:,} steps in {duration(part.seconds['steps'])}; "
            f"validated on {part.validation_items:,} items"
        )
        rows = [
            (
                *(each.epoch, "" if each.loss is None else f"{each.loss:.4g}"),
                *(f"{value:.4g}" for value in each.validation.values()),
                "best" * (each.epoch == part.best_epoch),
            )
            for each in part.epochs
        ]
        names = [name.replace("loss", "validation loss") for name in part.epochs[0].validation]
        table(("epoch", "loss", *names, ""), rows, range(len(names) + 2))
        if not part.best_epoch:
            say("No epoch beat the model that training started from, so that one is the best.")
        _print_remarks(part.left_out, part.notes if name else [])
    _print_remarks({}, result.notes)
    say(f"Next: featcache evaluate {shlex.quote(result.run)} --store DIR")


def print_evaluation(result: "Evaluation") -> None:
    queries = f"{result.queries:,} captions against " * bool(result.queries)
    say(
        f"{result.method} on {result.dataset}, split {result.split}: {queries}"
        f"{result.gallery:,} items, from {', '.join(result.features)}"
    )
    if result.languages:
        _print_languages(result)
    elif result.t2v:
        directions = {"text to item": ("t2v", result.t2v), "item to text": ("v2t", result.v2t)}
        rows = [
            (
                *(label, *(f"{value:.1f}" for value in metrics.values())),
                "{:.1f} to {:.1f}".format(*result.intervals[name]["R@1"]),
            )
            for label, (name, metrics) in directions.items()
        ]
        table(("", *result.t2v, "R@1, 95 % interval"), rows, range(1, 8))
    if result.accuracy is not None and not result.languages:
        say(f"Classification into {result.classes:,} classes: {result.accuracy:.1f} %")
    _print_remarks(result.left_out, result.notes)


def _print_languages(result: "Evaluation") -> None:
    def figures(each: "Measures") -> dict[str, float | None]:
        sides = (("t2v", each.t2v), ("v2t", each.v2t))
        recalls = {f"{name} {k}": side.get(k) for name, side in sides for k in ("R@1", "R@10")}
        return {"fidelity": each.fidelity, **recalls, "accuracy": each.accuracy}

    lines: dict[str, Measures | None] = {
        **result.languages,
        "mean": result,
        "teacher": result.teacher,
    }
    shown = [name for name, value in figures(result).items() if value is not None]
    rows = [
        (label, *("" if (x := figures(each)[name]) is None else f"{x:.1f}" for name in shown))
        for label, each in lines.items()
        if each
    ]
    table(("", *shown), rows, range(1, 7))
    if gap := result.gap:
        say(
            f"The student lies at {gap['position']:.2f}, from 0 at the media to 1 at English. Its "
            f"matched cosine with the media is {gap['matched_media_student']:.2f}, and the "
            f"teacher's {gap['matched_media_text']:.2f}."
        )


def _print_remarks(left_out: dict[str, int], notes: list[str]) -> None:
    if left_out:
        say(f"Left out, with their captions: {counted(left_out)}.")
    for note in notes:
        say(note)
