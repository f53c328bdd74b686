"""Showing how far a run has come, on standard error."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

Advance = Callable[[int, int], None]  # called with (done, total)

_LOG_EVERY_SECONDS = 10


def _pace(done: int, total: int, seconds: float) -> str:
    if not done or not seconds:
        return f"{done:,}/{total:,}"
    left = timedelta(seconds=round((total - done) * seconds / done))
    return f"{done:,}/{total:,}, {done / seconds:,.1f}/s, {left} left"


@contextmanager
def progress_bar(label: str, shown: bool = True) -> Iterator[Advance]:
    """A bar on a terminal, and a line now and then in a log. Nothing shows until it advances."""
    started = last_line = time.monotonic()

    def log(done: int, total: int) -> None:
        nonlocal started, last_line
        now = time.monotonic()
        started = started if done else now
        if shown and now - last_line > _LOG_EVERY_SECONDS:
            last_line = now
            print(f"{label}: {_pace(done, total, now - started)}", file=sys.stderr, flush=True)

    if not shown or not sys.stderr.isatty():
        yield log
        return

    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn

    columns = (
        TextColumn(f"{{task.{field}}}", markup=False) for field in ("description", "fields[pace]")
    )
    bar = Progress(
        next(columns),
        BarColumn(),
        next(columns),
        console=Console(stderr=True),
        transient=True,
        refresh_per_second=4,
        redirect_stdout=False,
    )
    task = bar.add_task(label, pace="")

    def draw(done: int, total: int) -> None:
        nonlocal started
        started = started if done else time.monotonic()
        bar.update(
            task, completed=done, total=total, pace=_pace(done, total, time.monotonic() - started)
        )
        bar.start()

    try:
        yield draw
    finally:
        if bar.live.is_started:
            bar.stop()
