"""How busy 32 Dask workers are kept (a simulation), and what Prefect and Dask add to real CLIP."""

import argparse
import json
import os
import statistics
import subprocess
import sys
import wave
from pathlib import Path

import numpy as np

from benchmarks import harness
from benchmarks.harness import FEATCACHE

SLEEPER = f"{Path(__file__).with_name('scale_features.py')}:Sleeper"
CLIPS_A_WORKER, SLEEP_SHARE = 100, 0.04


def busy_workers(scratch: Path, workers: int) -> None:
    """Clips last from 1 s to 2 min. The clock runs from the first call of the last worker to load
    to the end of the last call, because start-up here is 32 imports of torch on a few cores."""
    random, clips, log = np.random.default_rng(0), scratch / "clips", scratch / "log"
    clips.mkdir()
    log.mkdir()
    for number, seconds in enumerate(
        random.lognormal(2.5, 0.9, workers * CLIPS_A_WORKER).clip(1, 120)
    ):
        with wave.open(str(clips / f"{number}.wav"), "wb") as file:
            file.setparams((1, 1, 8000, 0, "NONE", ""))
            file.writeframes(random.bytes(round(8000 * seconds)))
    job = [clips, "--store", scratch / "store", "--features", SLEEPER]
    job += ["--set", f"Sleeper.log={log}", "--set", f"Sleeper.share={SLEEP_SHARE}"]
    whole = harness.seconds(*FEATCACHE, "extract", *job, "--cluster", f"local:{workers}")
    logs = [np.loadtxt(file, ndmin=2) for file in log.iterdir()]
    calls, start = np.concatenate(logs), max(each[0, 0] for each in logs)
    assert (len(logs), len(calls)) == (workers, workers * CLIPS_A_WORKER)
    span = calls.max() - start
    busy = np.diff(calls.clip(start)).sum() / (workers * span)
    harness.header("A simulation", "Busy", "Over", "The whole process", "Busy over that")
    harness.row(
        f"{workers} workers, {len(calls):,} clips",
        *(f"{busy:.1%}", f"{span:.0f} s", f"{whole:.0f} s"),
        f"{np.diff(calls).sum() / (workers * whole):.1%}",
    )


def command_line(clips: Path, store: str, cluster: str | None) -> list[object]:
    job = [clips, "--store", store, "--features", "clip"]
    return [*FEATCACHE, "extract", *job, *(["--cluster", cluster] if cluster else [])]


def from_python(clips: Path, store: str, cluster: None) -> list[object]:
    program = "import featcache, sys; featcache.extract(*sys.argv[1:], 'clip')"
    return [sys.executable, "-c", program, clips, store]


def flow_against_plain(scratch: Path, rounds: int, every: bool) -> None:
    """A clip's time is what it adds beyond a run on two clips."""
    clips = sorted(harness.data("msrvtt-1ka").glob("*.mp4"))
    folders = [harness.copy_into(scratch / str(n), clips[:n]) for n in (2, len(clips))]
    environment = os.environ | {"PREFECT_HOME": str(scratch / "prefect")}
    command = [*FEATCACHE, "serve", "--port", "0", "--json"]
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE) as server:
        try:
            assert server.stdout
            service = json.loads(server.stdout.readline())
            password = Path(service["password_file"]).read_text().strip()
            prefect = {"PREFECT_API_URL": service["api"], "PREFECT_API_AUTH_STRING": password}
            ways = {
                "The command": (command_line, None, {}),
                "From Python": (from_python, None, {}),
                "Two Dask workers": (command_line, "local:2", {}),
                "A flow": (command_line, None, prefect),
                "A flow with two workers": (command_line, "local:2", prefect),
            }
            ways = dict(list(ways.items())[:: 1 if every else 4])
            times: dict[str, list[list[float]]] = {way: [] for way in ways}
            for number in range(rounds):
                for way, (call, cluster, variables) in ways.items():
                    jobs = (call(each, f"{each}-{way}-{number}", cluster) for each in folders)
                    times[way].append([harness.seconds(*job, **variables) for job in jobs])
        finally:
            server.terminate()
    harness.header("Real CLIP", "Two clips", f"{len(clips)} clips", "A clip", "Over the command")
    plain = None
    for way, pairs in times.items():
        few, many = map(statistics.median, zip(*pairs, strict=True))
        each = (many - few) / (len(clips) - 2)
        plain = plain or each
        harness.row(
            way, f"{few:.1f} s", f"{many:.1f} s", f"{1000 * each:.0f} ms", f"{each / plain:.2f}x"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=["busy", "flow", "ways"])
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--workers", type=int, default=32)
    given = parser.parse_args()
    with harness.scratch() as scratch:
        if given.only in (None, "busy"):
            busy_workers(scratch, given.workers)
        if given.only != "busy":
            flow_against_plain(scratch, given.rounds, given.only != "flow")


if __name__ == "__main__":
    main()
