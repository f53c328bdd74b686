"""What the benchmarks share: their inputs, and timing whole processes."""

import contextlib
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

import psutil

PEERS = Path(__file__).with_name("peers")
PEER_PYTHON = os.environ.get("FEATCACHE_PEER_PYTHON", sys.executable)
FEATCACHE = [sys.executable, "-m", "featcache"]
# Converted models and re-encoded clips, kept between runs.
WORK = Path(tempfile.gettempdir()) / "featcache-benchmarks"

os.environ.update(DAFT_ANALYTICS_ENABLED="0", PREFECT_API_URL="")


def data(name: str) -> Path:
    root = os.environ.get("FEATCACHE_TEST_DATA")
    if not root:
        print("Skipped: set FEATCACHE_TEST_DATA to the folder that holds data/.")
        sys.exit(0)
    return Path(root, "data", name).resolve()


@contextlib.contextmanager
def scratch() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="featcache-benchmark-") as folder:
        os.chmod(folder, 0o755)  # Pixeltable's Postgres may run as another user
        yield Path(folder)


def copy_into(folder: Path, files: Sequence[Path]) -> Path:
    folder.mkdir()
    for file in files:
        (os.link if file.is_relative_to(WORK) else shutil.copyfile)(file, folder / file.name)
    return folder


def seconds(*command: object, **environment: str) -> float:
    """Wall time of the whole process."""
    started = time.perf_counter()
    done = subprocess.run(
        list(map(str, command)), capture_output=True, text=True, env=os.environ | environment
    )
    if done.returncode:
        raise RuntimeError(f"{command} failed:\n{done.stdout[-2000:]}{done.stderr[-4000:]}")
    return time.perf_counter() - started


def peak_bytes(*command: object) -> int:
    """The highest total PSS of the process and its children, sampled five times a second."""
    process, peak = psutil.Popen(list(map(str, command)), stdout=subprocess.DEVNULL), 0
    while process.poll() is None:
        with contextlib.suppress(psutil.Error):
            family = [process, *process.children(recursive=True)]
            peak = max(peak, sum(member.memory_full_info().pss for member in family))
        time.sleep(0.2)
    if process.returncode:
        raise RuntimeError(f"{command} failed")
    return peak


def row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def header(*cells: str) -> None:
    print()
    row(*cells)
    print("|" + "---|" * len(cells))


def duration(seconds: float) -> str:
    """To about three digits."""
    value, unit = (seconds, "s") if seconds >= 1 else (1000 * seconds, "ms")
    return f"{value:,.{(value < 100) + (value < 10)}f} {unit}"
