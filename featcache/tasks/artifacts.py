"""What a task shows in Prefect's UI, where descriptions are Markdown and cells are text."""

import contextlib
import logging
import re
import time
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from prefect import get_run_logger
from prefect.artifacts import (
    create_progress_artifact,
    create_table_artifact,
    update_progress_artifact,
)

from featcache.progress import Advance

_PROGRESS_EVERY_SECONDS = 10


def plain(text: str) -> str:
    """Markdown that shows `text` as it is."""
    return re.sub(r"([\\`*_\[\]<>|#!~&])", r"\\\1", _encodable(text))


def _encodable(text: str) -> str:
    return text.encode(errors="backslashreplace").decode()


def publish_table(key: str, description: str, rows: Iterable[Mapping[str, Any]]) -> None:
    """Nothing if there are no rows."""
    cells = [
        {k: _encodable(v) if isinstance(v, str) else v for k, v in row.items()} for row in rows
    ]
    if cells:
        create_table_artifact(cells, key=f"featcache-{key}", description=plain(description))


def progress_artifact(description: str) -> Advance:
    artifact: Any = create_progress_artifact(0.0, description=plain(description))
    last_update = time.monotonic()

    def report(done: int, total: int) -> None:
        nonlocal last_update
        if done == total or time.monotonic() - last_update > _PROGRESS_EVERY_SECONDS:
            last_update = time.monotonic()
            try:
                shown = f"{plain(description)}: {done:,} of {total:,}"  # its card has no bar
                update_progress_artifact(artifact, 100 * done / total, shown)
            except Exception as error:  # hours of extraction outweigh a progress bar
                get_run_logger().warning("Could not report progress: %s", error)

    return report


@contextlib.contextmanager
def logs_to_prefect() -> Iterator[None]:
    """Our warnings, such as that of a lost worker, also go to the flow run's log."""
    run_log = get_run_logger()

    def forward(record: logging.LogRecord) -> bool:
        run_log.log(record.levelno, "%s", record.getMessage())
        return True

    logging.getLogger("featcache").addFilter(forward)
    try:
        yield
    finally:
        logging.getLogger("featcache").removeFilter(forward)
