"""Extraction at 100,000 and 1,000,000 items: the first run, its memory, and an idle rerun.

Each item is a WAV file of its own, of eight samples. The files take 4 GB and a million inodes,
and are kept between runs. Decoding even these takes a millisecond each, which would hide all else.
So the first run is of a manifest with a feature of its captions: every file is found and hashed,
and none is decoded. For the rerun of a folder, the rows of a feature of the sound are written
beforehand, straight into the store.
"""

import argparse
import contextlib
import io
import itertools
import os
import shutil
import statistics
import subprocess
import sys
import time
import wave
from pathlib import Path

import numpy as np
import psutil

from benchmarks import harness
from featcache.extraction.options import ExtractOptions
from featcache.extraction.plan import Plan
from featcache.features.outcomes import OK
from featcache.features.writer import FeatureWriter, Row

FEATURES = Path(__file__).with_name("scale_features.py")
CORPUS = harness.WORK / "scale"
PART, FOLDER = 100_000, 1000
WALK = """
import os, sys
def walk(folder):
    for entry in os.scandir(folder):
        walk(entry.path) if entry.is_dir() else entry.stat()
walk(sys.argv[1])
"""


def make(items: int) -> Path:
    """The folder that holds that many: the two usual sizes share their files."""
    with wave.open(template := io.BytesIO(), "wb") as file:
        file.setparams((1, 2, 8000, 0, "NONE", ""))
        file.writeframes(bytes(16))
    header = template.getvalue()[:-16]
    root = CORPUS / {PART: "all/0", 10 * PART: "all"}.get(items, str(items))
    for first in range(0, items, FOLDER):
        folder = (
            root
            if items not in (PART, 10 * PART)
            else CORPUS / f"all/{first // PART}/{first // FOLDER:04d}"
        )
        numbers = range(first, min(first + FOLDER, items))
        if not (folder / f"{numbers[-1]:07d}.wav").exists():
            folder.mkdir(parents=True, exist_ok=True)
            for number in numbers:
                (folder / f"{number:07d}.wav").write_bytes(header + b"%016d" % number)
    return root


def measured(command: list[object]) -> tuple[float, int]:
    """Wall time, and the peak RSS of the driver alone."""
    started, peak = time.perf_counter(), 0
    process = psutil.Popen(list(map(str, command)), stdout=subprocess.DEVNULL)
    while process.poll() is None:
        with contextlib.suppress(OSError, IndexError):
            status = Path(f"/proc/{process.pid}/status").read_text()
            peak = 1024 * int(status.split("VmHWM:")[1].split()[0])
        time.sleep(0.02)
    if process.returncode:
        raise RuntimeError(f"{command} failed")
    return time.perf_counter() - started, peak


def manifest(items: int) -> Path:
    path, root = CORPUS / f"{items}.csv", make(items)
    if not path.exists():
        rows = (
            f"{f.stem},{f.relative_to(CORPUS)},sound number {f.stem}\n" for f in root.rglob("*.wav")
        )
        path.write_text("id,path,caption\n" + "".join(rows))
    return path


def job(kind: str, items: int) -> tuple[Path, Path, str]:
    source, feature = (manifest(items), "length") if kind == "manifest" else (make(items), "ends")
    return source, CORPUS / f"store-{kind}-{items}", f"{FEATURES}:{feature}"


def extract(kind: str, items: int) -> list[object]:
    source, store, feature = job(kind, items)
    return [*harness.FEATCACHE, "extract", source, "--store", store, "--features", feature]


def prepare(items: int) -> None:
    manifest(items)
    source, store, feature = job("folder", items)
    if (store / "datasets").exists():
        return
    time.sleep(2)  # the hashes of newer files are not remembered
    plan = Plan(ExtractOptions(source=str(source), store=str(store), features=[feature]), True)
    plan.store.create()
    plan.remember()
    writer, fields = FeatureWriter(plan.store, plan.specs["ends"]), {"values": np.zeros(8, "f4")}
    for number, fingerprint in enumerate(plan.items.fingerprints("media").to_pylist(), 1):
        writer.add(Row(fingerprint, OK, fields))
        if number % 10_000 == 0 or number == items:
            writer.commit()
    measured(extract("folder", items))


def uncache(root: Path) -> None:
    """Or else the small size would be read from memory, and the large one from the disk."""
    for folder, _, names in os.walk(root):
        for name in names:
            os.posix_fadvise(
                file := os.open(f"{folder}/{name}", os.O_RDONLY), 0, 0, os.POSIX_FADV_DONTNEED
            )
            os.close(file)


def first_runs(sizes: list[int]) -> None:
    harness.header("Items", "First run", "Times the row above", "The driver's peak RSS")
    before = None
    for items in sizes:
        shutil.rmtree(job("manifest", items)[1], ignore_errors=True)
        uncache(make(items))
        seconds, peak = measured(extract("manifest", items))
        ratio = f"{seconds / before:.1f}x" if before else ""
        harness.row(f"{items:,}", f"{seconds:.1f} s", ratio, f"{peak / 1e9:.2f} GB")
        before = seconds


def reruns(sizes: list[int]) -> None:
    def beyond_start_up(few: list[object], many: list[object]) -> tuple[float, float]:
        start_up, (seconds, peak) = measured(few)[0], measured(many)
        return seconds - start_up, peak

    harness.header("Source", "A walk with `stat`", "A rerun, less start-up", "Ratio", "Peak RSS")
    for kind, items in itertools.product(["folder", "manifest"], sizes):
        measured(extract(kind, 2))
        walks = [[sys.executable, "-c", WALK, make(each)] for each in (2, items)]
        runs = [extract(kind, each) for each in (2, items)]
        rounds = [(beyond_start_up(*walks)[0], *beyond_start_up(*runs)) for _ in range(3)]
        walk, rerun, peak = map(statistics.median, zip(*rounds, strict=True))
        cells = f"{walk:.2f} s", f"{rerun:.2f} s", f"{rerun / walk:.2f}x", f"{peak / 1e9:.2f} GB"
        harness.row(f"{kind} of {items:,}", *cells)
    print(f"\nStart-up, a rerun of two files, takes {measured(extract('folder', 2))[0]:.2f} s.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=["files", "first", "rerun"])
    parser.add_argument("--items", type=int, nargs="+", default=[PART, 10 * PART])
    given = parser.parse_args()
    sizes = given.items
    for items in (2, *sizes):
        manifest(items) if given.only == "first" else prepare(items)
    if given.only in (None, "first"):
        first_runs(sizes)
    if given.only in (None, "rerun"):
        reruns(sizes)


if __name__ == "__main__":
    main()
