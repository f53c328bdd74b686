"""How the results of the storing commands are shown to people."""

from typing import TYPE_CHECKING

from featcache.cli.output import say, size, table

if TYPE_CHECKING:
    from featcache.features.status import StoreStatus


def print_status(status: "StoreStatus") -> None:
    if not status.datasets:
        say(f"{status.store} holds no dataset yet.")
    for name, dataset in status.datasets.items():
        say(
            f"{name}: {dataset.items:,} items, {dataset.captions:,} captions, from {dataset.source}"
        )
        rows = [
            (
                *(feature, f.model, f.value, size(f.size_bytes)),
                ", ".join(f"{count:,} {outcome}" for outcome, count in f.outcomes.items()),
            )
            for feature, f in dataset.features.items()
        ]
        table(("feature", "model", "value", "size", "outcomes"), rows, [3])
        if dataset.unfinished:
            say("The last extraction has not finished. If it was stopped, run it again.")
