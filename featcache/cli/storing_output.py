"""How the results of the storing commands are shown to people."""

from typing import TYPE_CHECKING

from featcache.cli.output import say, table
from featcache.wording import counted, size

if TYPE_CHECKING:
    from featcache.features.exchange.exporting import Export
    from featcache.features.exchange.importing import Import
    from featcache.features.leases import Unpinned
    from featcache.features.status import StoreStatus
    from featcache.features.upkeep.compact import Compaction
    from featcache.features.upkeep.gc import Collection
    from featcache.features.upkeep.verify import Verification
    from featcache.reporting.page import Report


def print_status(status: "StoreStatus") -> None:
    if not status.datasets:
        say(f"{status.store} holds no dataset yet.")
    for name, dataset in status.datasets.items():
        say(
            f"{name}: {dataset.items:,} items, {dataset.captions:,} captions, from {dataset.source}"
        )
        rows = [
            (
                *(feature, f.model or f.teacher, f.value, size(f.size_bytes)),
                counted(f.outcomes),
            )
            for feature, f in dataset.features.items()
        ]
        table(("feature", "model", "value", "size", "outcomes"), rows, [3])
        if dataset.unfinished:
            say("The last extraction has not finished. If it was stopped, run it again,")
            say("or give it up with featcache gc --delete --unfinished --grace 0.")
    for pin in status.pins:
        say(f"Snapshot {pin['snapshot']} is pinned by {pin['holder']}")


def print_report(result: "Report") -> None:
    for finding in result.findings:
        say(finding)
    say(f"Wrote {result.out} ({size(result.size_bytes)}).")


def print_verification(result: "Verification") -> None:
    again = f", and {result.recomputed:,} computed again" if result.recomputed else ""
    say(f"Rows checked: {result.rows:,}{again}. {'Found' if result.damaged else 'No'} damage.")
    if result.damage:
        rows = [(each.path, each.rows or "", each.problem) for each in result.damage]
        table(("where", "rows", "problem"), rows, [1])
        repaired = any(each.repaired for each in result.damage)
        say(
            "Run extract again to recompute it."
            if repaired
            else "Add --repair to have it recomputed."
        )
    for note in result.notes:
        say(note)


def print_compaction(result: "Compaction") -> None:
    if not result.features:
        say("Nothing to merge.")
        return
    rows = [
        (
            key,
            m.rows,
            m.commits_before,
            f"{m.segments_before:,} to {m.segments_after:,}",
            size(m.written_bytes),
        )
        for key, m in result.features.items()
    ]
    table(("feature", "rows", "commits merged", "segments", "written"), rows, [1, 2, 3, 4])
    say("featcache gc frees the files that these replace.")
    if damaged := sum(merge.damaged_rows for merge in result.features.values()):
        say(f"Damaged rows were left where they are: {damaged:,}. Run featcache verify --repair.")


def print_collection(result: "Collection") -> None:
    if result.kinds:
        rows = [(kind, a.count, a.files, size(a.size_bytes)) for kind, a in result.kinds.items()]
        table(("unneeded", "count", "files", "size"), rows, [1, 2, 3])
        if result.features:
            say(f"Features that no name stands for: {', '.join(result.features)}")
        total = size(result.size_bytes)
        say(f"Freed {total}." if result.deleted else f"Add --delete to free {total}.")
    else:
        say("Nothing to free. What was needed within the --grace period is spared.")
    if result.snapshots:
        say(f"Kept for snapshots that are leased or pinned (see unpin): {len(result.snapshots):,}")
    if result.unfinished:
        say(f"Kept so that they can resume (see --unfinished): {', '.join(result.unfinished)}")
    if result.running:
        say(f"Kept: all that running work may need ({', '.join(result.running)}).")
    for note in result.notes:
        say(note)


def print_unpinned(result: "Unpinned") -> None:
    for pin in result.pins:
        say(f"Released {pin['snapshot']}, which {pin['holder']} had pinned.")
    for snapshot_id in result.leases:
        say(f"Ended the lease of {snapshot_id}.")
    if not (result.pins or result.leases):
        say("Nothing was pinned.")


def print_export(result: "Export") -> None:
    rows = [(name, each.values, each.masked) for name, each in result.features.items()]
    table(("feature", "values", "masked"), rows, [1, 2])
    say(f"Wrote {result.items:,} items to {result.out} ({size(result.size_bytes)}).")


def print_import(result: "Import") -> None:
    counts = result.imported, result.cached, result.lacking
    header = ("dataset", "feature", "value", "imported", "cached", "lacking")
    table(header, [(result.dataset, result.feature, result.value, *counts)], [3, 4, 5])
    for note in result.notes:
        say(note)
