"""Printing results, for people or as JSON."""

import json
import re
import sys
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING, Any, TypeVar

from featcache.cli.dag import draw_dag

if TYPE_CHECKING:
    from featcache.eval.zero_shot import Evaluation
    from featcache.extraction.preview import Preview
    from featcache.extraction.summary import Summary
    from featcache.features.status import StoreStatus
    from featcache.search import Hit

T = TypeVar("T")

_FAILURES_SHOWN = 10
_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def show(result: T, for_people: Callable[[T], None], as_json: bool) -> None:
    if as_json:
        print(json.dumps(result, default=asdict))
    else:
        for_people(result)


def _safe(text: str) -> str:
    """File names and transcripts cannot steer the terminal."""
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text)


def say(text: str = "") -> None:
    print(_safe(text), flush=True)


def print_error(message: str, as_json: bool = False) -> None:
    print(f"Error: {_safe(message)}", file=sys.stderr)
    if as_json:
        print(json.dumps({"error": message}))


def _table(
    header: Sequence[str], rows: Iterable[Sequence[Any]], numeric: Sequence[int] = ()
) -> None:
    """Never cut or wrapped, so that ids can be copied."""
    from rich.cells import cell_len

    cells = [
        [f"{c:,}" if isinstance(c, int) else _safe(str(c)) for c in row] for row in (header, *rows)
    ]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        gaps = [" " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True)]
        padded = (gaps[i] + cell if i in numeric else cell + gaps[i] for i, cell in enumerate(row))
        say("  ".join(padded).rstrip())


def _size(size_bytes: int) -> str:
    from rich.filesize import decimal

    return decimal(size_bytes)


def _duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"


def print_preview(preview: "Preview") -> None:
    missing = f", {preview.missing:,} without a readable file" if preview.missing else ""
    say(f"{preview.dataset}: {preview.items:,} items{missing}")
    header = ("feature", "to compute", "cached", "absent", "failed", "size", "time", "why")
    rows = [
        (
            *(name, f.compute, f.cached, f.absent, f.failed),
            *(_size(f.estimated_bytes), _duration(f.estimated_seconds), ", ".join(f.why)),
        )
        for name, f in preview.features.items()
    ]
    _table(header, rows, range(1, 7))
    say()
    stages = {name: number for number, names in enumerate(preview.stages, 1) for name in names}
    for line in draw_dag({name: f.reads for name, f in preview.features.items()}, stages):
        say(line)
    say()
    for number, names in enumerate(preview.stages, 1):
        memory = _size(preview.stage_memory_bytes[number - 1])
        say(f"Stage {number}: {' + '.join(names)}, in up to {memory} of memory.")
    roughly = (
        f"Roughly {_size(preview.estimated_bytes)} and {_duration(preview.estimated_seconds)}."
    )
    say(roughly if preview.stages else "Nothing to compute.")
    for note in preview.notes:
        say(note)


def print_summary(summary: "Summary") -> None:
    say(f"{summary.dataset}: {summary.items:,} items")
    rows = [(name, *asdict(counts).values()) for name, counts in summary.features.items()]
    _table(("feature", "computed", "cached", "absent", "failed"), rows, range(1, 5))
    failed: dict[tuple[str, str, str], list[str]] = {}
    for each in summary.failures:
        failed.setdefault((each.id, each.status, each.reason), []).append(each.feature)
    for (item_id, status, reason), features in list(failed.items())[:_FAILURES_SHOWN]:
        say(f"{item_id} ({', '.join(features)}): {status}: {reason}")
    if len(failed) > _FAILURES_SHOWN:
        say("More items failed; --json lists them.")
    if not all(each.in_this_run for each in summary.failures):
        say("Earlier failures are tried again when the file changes, or with --retry-failed.")
    for note in summary.notes:
        say(note)
    phases = [f"{name} {s:.1f} s" for name, s in summary.seconds.items() if name != "total"]
    detail = (
        f" ({', '.join(phases)})" if summary.seconds["loading"] else ", with nothing to compute"
    )
    say(f"Done in {summary.seconds['total']:.1f} s{detail}.")


def print_status(status: "StoreStatus") -> None:
    if not status.datasets:
        say(f"{status.store} holds no dataset yet.")
    for name, dataset in status.datasets.items():
        say(
            f"{name}: {dataset.items:,} items, {dataset.captions:,} captions, from {dataset.source}"
        )
        rows = [
            (
                *(feature, f.model, f.value, _size(f.size_bytes)),
                ", ".join(f"{count:,} {outcome}" for outcome, count in f.outcomes.items()),
            )
            for feature, f in dataset.features.items()
        ]
        _table(("feature", "model", "value", "size", "outcomes"), rows, [3])
        if dataset.unfinished:
            say("The last extraction has not finished. If it was stopped, run it again.")


def print_hits(hits: list["Hit"]) -> None:
    if not hits:
        say("Nothing matches.")
        return
    rows = []
    for hit in hits:
        minutes, tenths = divmod(round(10 * hit.time_seconds), 600)
        match = "picture" if hit.text is None else f'"{hit.text}"'
        rows.append((f"{hit.score:.3f}", hit.id, f"{minutes}:{tenths / 10:04.1f}", match))
    _table(("score", "id", "at", "match"), rows, [0, 2])


def print_evaluation(result: "Evaluation") -> None:
    say(
        f"{result.dataset}, split {result.split}: {result.queries:,} captions against "
        f"{result.gallery:,} clips, from {' and '.join(result.features)}"
    )
    directions = {"text to video": result.t2v, "video to text": result.v2t}
    rows = [(name, *(f"{value:.1f}" for value in m.values())) for name, m in directions.items()]
    _table(("", *result.t2v), rows, range(1, 6))
    if result.left_out:
        counts = ", ".join(f"{count:,} {status}" for status, count in result.left_out.items())
        say(f"Left out, with their captions: {counts}.")
