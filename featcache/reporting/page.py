"""`report`: gathering the parts, and writing the page."""

import contextlib
import importlib.metadata
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
import pyarrow.compute as pc

from featcache import wording
from featcache.datasets import absolute
from featcache.errors import FeatcacheError, InputError
from featcache.features.catalog import choose_dataset
from featcache.features.durable import publish
from featcache.features.items import ItemTable
from featcache.features.running import running
from featcache.features.snapshot import Snapshot, current_snapshot
from featcache.features.store import Store
from featcache.media.process import DecoderProcess
from featcache.progress import progress_bar
from featcache.reporting import charts
from featcache.reporting.clips import Clips
from featcache.reporting.coverage import Coverage
from featcache.reporting.duplicates import Duplicates
from featcache.reporting.embeddings import Embeddings, spread_over
from featcache.reporting.training import compared, find_runs

_MARK = '<meta name="generator" content="featcache">'
_CLIPS_SHOWN = 12
_CHARACTERS, _HINT_CHARACTERS = 600, 80


@dataclass(frozen=True)
class Report:
    out: str
    dataset: str
    items: int
    findings: list[str]  # what should be looked at; none if all is well
    duplicates: dict[str, dict[str, int]]  # pairs, in all and across splits, by kind
    size_bytes: int


def report(
    store: str | Path,
    out: str | Path,
    *,
    name: str | None = None,
    runs: str | Path | Iterable[str | Path] = (),
    progress: bool = False,
) -> Report:
    """Write one self-contained HTML page. `runs` are by default those that pin the dataset."""
    path, root = _checked(absolute(out)), Store.existing(store)
    with running(root, "report"), contextlib.closing(DecoderProcess()) as decoder:
        history = choose_dataset(root, name)
        data = current_snapshot(root, history.name)
        trained = find_runs(data, [runs] if isinstance(runs, str | Path) else list(runs))
        coverage, embeddings = Coverage.of(data), Embeddings.of(data)
        with progress_bar("Comparing", progress) as advance:
            duplicates = Duplicates.of(data, embeddings, advance)
        findings = list(_findings(coverage, duplicates, history.entries[-1].complete))
        clips, shown = (
            Clips(data, decoder),
            embeddings.mapped if embeddings else np.arange(len(data)),
        )
        page = _template().render(
            mark=_MARK,
            data=data,
            source=history.entries[-1].source,
            made=f"{datetime.now().astimezone():%Y-%m-%d %H:%M %Z}",
            version=importlib.metadata.version("featcache"),
            splits=_commonest(data.items, "split"),
            findings=findings,
            coverage=coverage,
            clips=clips,
            sheet={at: clips.whole(at) for at in spread_over(shown, _CLIPS_SHOWN).tolist()},
            embeddings=embeddings,
            map=embeddings and _map(data, embeddings),
            duplicates=duplicates,
            runs=compared(data, trained),
            charts=charts,
        )
    try:
        publish(path, page.encode())
    except OSError as error:
        raise FeatcacheError(f"Cannot write {path}: {error.strerror}.") from None
    kinds = {kind: getattr(duplicates, kind) for kind in ("exact", "near", "spans")}
    counts = {kind: {"pairs": p.count, "across_splits": p.across} for kind, p in kinds.items()}
    return Report(str(path), data.name, len(data), findings, counts, path.stat().st_size)


def _checked(path: Path) -> Path:
    if path.suffix.lower() not in (".html", ".htm") or path.is_dir():
        raise InputError(f"--out {path} must name an .html file, such as report.html.")
    with contextlib.suppress(OSError), path.open("rb") as file:
        if (start := file.read(1024)) and _MARK.encode() not in start:
            raise InputError(f"{path} exists and is not a report. Choose another --out.")
    return path


def _findings(coverage: Coverage, duplicates: Duplicates, finished: bool) -> Iterator[str]:
    if not finished:
        yield "The last extraction has not finished. If it was stopped, run it again."
    if coverage.pending:
        rows = {f"of {name}": count for name, count in coverage.pending.items()}
        yield f"Not computed yet: {wording.counted(rows)}."
    if coverage.failed:
        yield f"Items that failed: {wording.counted(coverage.failed)}."
    leaks = {
        "with the same content": duplicates.exact.across,
        "nearly the same": duplicates.near.across,
        "cut from one file": duplicates.spans.across,
    }
    if found := {words: count for words, count in leaks.items() if count}:
        yield f"Pairs of items in different splits: {wording.counted(found)}."


def _commonest(items: ItemTable, column: str) -> dict[str, int]:
    counts = pc.value_counts(items.column(column).drop_null()).flatten()
    every = Counter(dict(zip(*(each.to_pylist() for each in counts), strict=True)))
    return dict(every.most_common(len(charts.COLOURS)))


def _map(data: Snapshot, embeddings: Embeddings) -> dict[str, Any]:
    """Coloured by label, or else by split."""
    items, (places, share) = data.items, embeddings.on_map()
    by = "label" if items.column("label").null_count < len(items) else "split"
    colours = dict(zip(_commonest(items, by), charts.COLOURS, strict=False))
    ids, groups, captions = (
        items.column(name).take(embeddings.mapped).to_pylist() for name in ("id", by, "captions")
    )
    hints = [
        " · ".join(wording.shortened(text, _HINT_CHARACTERS) for text in (item_id, *texts[:1]))
        for item_id, texts in zip(ids, captions, strict=True)
    ]
    percents = 100 * (charts.MAP_MARGIN + (1 - 2 * charts.MAP_MARGIN) * places)
    usual = charts.GREY if colours else charts.COLOURS[0]
    own = [colours.get(group, usual) for group in groups]
    return {
        "url": charts.scatter(places, own),
        "share": share,
        "colours": colours,
        "points": zip(
            embeddings.mapped.tolist(), hints, own, percents.round(1).tolist(), strict=True
        ),
    }


def _template() -> jinja2.Template:
    """Every text is escaped, and cut to a length that bounds the page's size."""

    def shown(value: object) -> object:
        return wording.inert(wording.shortened(value, _CHARACTERS)) if type(value) is str else value

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("featcache.reporting"),
        autoescape=True,
        finalize=shown,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "size": wording.size,
        "clock": wording.clock,
        "counted": wording.counted,
    }
    environment.filters["number"] = "{:,}".format
    return environment.get_template("page.html")
