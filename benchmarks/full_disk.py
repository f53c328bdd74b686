"""A disk that really fills: small memory file systems, mounted in a private namespace.

For each size, an extraction must stop with a clear error and leave only right rows. gc must work
on the full disk, and with more room a rerun must finish.
"""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np

import featcache
from benchmarks import harness
from benchmarks.harness import FEATCACHE

CAPTIONS = 3000
FEATURE = """
import time
import numpy as np
from featcache import feature
from featcache.extraction import commits

commits.FIRST_COMMIT_SECONDS = 0.02

@feature(captions=True, batch_size=30)
def ramp(samples):
    time.sleep(0.01)
    return [np.arange(256.0) + int(sample.caption) for sample in samples]
"""


def right_rows(store: Path) -> int:
    try:
        ramp = featcache.open(store)["ramp"]
    except featcache.InputError:  # it filled before the dataset was recorded
        return 0
    there = [number for number in range(CAPTIONS) if str(number) in ramp]
    assert all(np.array_equal(ramp[str(n)][0], np.arange(256.0) + n) for n in there)
    return len(there)


def trial(folder: Path, kilobytes: int, backend: str) -> None:
    (disk := folder / f"{kilobytes}-{backend}").mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", f"size={kilobytes}k", "tmpfs", disk], check=True)
    job = [
        *FEATCACHE,
        "extract",
        folder / "m.jsonl",
        "--store",
        disk / "store",
        "--backend",
        backend,
    ]
    job += ["--features", f"{folder}/ramps.py:ramp"]
    try:
        done = subprocess.run(job, capture_output=True, text=True)
        assert done.returncode == 1 and "No space left" in done.stderr, done.stderr
        assert "Traceback" not in done.stderr, done.stderr
        kept = right_rows(disk / "store")
        featcache.gc(disk / "store", delete=True, grace_seconds=0)
        subprocess.run(["mount", "-o", "remount,size=64m", disk], check=True)
        counts = json.loads(subprocess.check_output([*job, "--json"]))["features"]["ramp"]
        assert (counts["cached"], right_rows(disk / "store")) == (kept, CAPTIONS)
        assert not featcache.verify(disk / "store").damaged
        harness.row(f"{kilobytes:,} kB, {backend}", f"{kept:,}", f"{counts['computed']:,}")
    finally:
        subprocess.run(["umount", "--lazy", disk], check=True)


def main() -> None:
    if sys.argv[1:] != ["inside"]:
        private = ["unshare", "--map-root-user", "--mount"]
        sys.exit(subprocess.call([*private, sys.executable, "-m", __spec__.name, "inside"]))
    harness.header("The disk", "Right rows when it was full", "Computed by the rerun")
    with harness.scratch() as folder:
        (folder / "ramps.py").write_text(FEATURE)
        rows = (json.dumps({"id": n, "caption": str(n)}) for n in range(CAPTIONS))
        (folder / "m.jsonl").write_text("\n".join(rows))
        for kilobytes, backend in ((64, "zarr"), (900, "hdf5"), (2500, "zarr"), (5000, "hdf5")):
            trial(folder, kilobytes, backend)


if __name__ == "__main__":
    main()
