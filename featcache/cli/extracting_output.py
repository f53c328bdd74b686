"""How the results of the extracting commands are shown to people."""

import shlex
from dataclasses import asdict
from typing import TYPE_CHECKING

from featcache.cli.dag import draw_dag
from featcache.cli.output import say, table
from featcache.wording import duration, size

if TYPE_CHECKING:
    from featcache.extraction.preview import Preview
    from featcache.extraction.summary import Summary
    from featcache.flows.serve import Service

_FAILURES_SHOWN = 10


def print_preview(preview: "Preview") -> None:
    missing = f", {preview.missing:,} without a readable file" if preview.missing else ""
    say(f"{preview.dataset}: {preview.items:,} items{missing}")
    header = ("feature", "to compute", "cached", "absent", "failed", "size", "time", "why")
    rows = [
        (
            *(name, f.compute, f.cached, f.absent, f.failed),
            *(size(f.estimated_bytes), duration(f.estimated_seconds), ", ".join(f.why)),
        )
        for name, f in preview.features.items()
    ]
    table(header, rows, range(1, 7))
    say()
    stages = {name: number for number, names in enumerate(preview.stages, 1) for name in names}
    for line in draw_dag({name: f.reads for name, f in preview.features.items()}, stages):
        say(line)
    say()
    for number, names in enumerate(preview.stages, 1):
        memory = size(preview.stage_memory_bytes[number - 1])
        say(f"Stage {number}: {' + '.join(names)}, in up to {memory} of memory.")
    roughly = f"Roughly {size(preview.estimated_bytes)} and {duration(preview.estimated_seconds)}."
    say(roughly if preview.stages else "Nothing to compute.")
    for note in preview.notes:
        say(note)


def print_summary(summary: "Summary") -> None:
    say(f"{summary.dataset}: {summary.items:,} items")
    rows = [(name, *asdict(counts).values()) for name, counts in summary.features.items()]
    table(("feature", "computed", "cached", "absent", "failed"), rows, range(1, 5))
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


def print_service(service: "Service") -> None:
    say(f"Prefect is at {service.ui}, with a worker in the pool {service.pool!r}.")
    say(f"The password is in {service.password_file}.")
    say(f"Deployed: {', '.join(service.deployments) or 'nothing yet; see --deploy'}.")
    say("For featcache and prefect commands to use this server:")
    say(f"  export PREFECT_API_URL={service.api}")
    say(f'  export PREFECT_API_AUTH_STRING="$(cat {shlex.quote(service.password_file)})"')
    say("Ctrl-C stops it.")
