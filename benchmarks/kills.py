"""Random kill -9s of drivers, Dask workers, compact and gc, with a checking reader alongside.

python -m benchmarks.kills [--kills 200] [--seed 0] [--seconds LIMIT] [--victims compact,gc]

A clip is a WAV file whose length is its number, and its feature follows from that. After each kill
no committed row may be lost or wrong, and no process may outlive its driver. Victims are forked
from a server that has imported torch, so that kills fall on their work and not on start-up.
"""

import argparse
import collections
import contextlib
import multiprocessing
import os
import random
import signal
import time
import wave
from collections.abc import Callable
from multiprocessing.process import BaseProcess
from multiprocessing.sharedctypes import Synchronized
from multiprocessing.synchronize import Event
from pathlib import Path

import numpy as np
import psutil

import featcache
from benchmarks.harness import header, row, scratch
from featcache.extraction import commits
from featcache.features.commits import Log, live_commits
from featcache.features.fingerprints import digest_file
from featcache.features.leases import unpin
from featcache.features.outcomes import OK
from featcache.features.running import running
from featcache.features.snapshot import current_snapshot
from featcache.features.store import Store
from featcache.features.upkeep.compact import compact
from featcache.features.upkeep.gc import gc
from featcache.features.upkeep.verify import verify
from featcache.features.writer import FeatureWriter, Row

SHARES = {"driver": 0.3, "cluster driver": 0.05, "worker": 0.05, "compact": 0.3, "gc": 0.3}
FEATURE = """
import time
import numpy as np
from featcache import feature

@feature(audio=16000, batch_size=2)
def ramp(samples):
    time.sleep(0.03)
    return [np.arange(256.0) + len(sample.audio) for sample in samples]
"""
FORKS = multiprocessing.get_context("forkserver")


def expected(number: int) -> np.ndarray:
    return np.arange(256.0) + number


def extract(cluster: str | None = None) -> None:
    commits.FIRST_COMMIT_SECONDS = 0.03  # so that a short run makes several commits
    backend = random.choice(["zarr", "hdf5"])
    featcache.extract(
        "clips", "store", "ramps:ramp", cluster=cluster, backend=backend, progress=False
    )


def collect() -> None:
    gc("store", delete=True, grace_seconds=0)


def be(victim: str, ready: Event) -> None:
    os.setsid()  # all that it starts can then be told by its session
    ready.set()
    if victim == "compact":
        compact("store")
    elif victim == "gc":
        collect()
    else:
        extract(None if victim == "driver" else "local:2")


def keep_reading(stop: Event, rows: "Synchronized[int]") -> None:
    """Every view must be whole and right, and hold all that the one before it did."""
    seen: set[str] = set()
    while not stop.wait(0.05):
        data = featcache.open("store")
        assert seen <= (seen := set(data.ids))
        numbers = [int(each.removesuffix(".wav")) for each in data.ids]
        assert np.array_equal(data["ramp"].take(data.ids), list(map(expected, numbers)))
        rows.value += len(numbers)
        unpin("store", all=True, lease=True)  # or gc would have nothing to do


def session(leader: BaseProcess) -> list[psutil.Process]:
    members = []
    for each in psutil.process_iter():
        with contextlib.suppress(psutil.Error, OSError):
            if os.getsid(each.pid) == leader.pid and each.status() != psutil.STATUS_ZOMBIE:
                members.append(each)
    return members


def until(condition: Callable[[], object], seconds: float) -> bool:
    deadline = time.monotonic() + seconds
    while not (met := condition()) and time.monotonic() < deadline:
        time.sleep(0.02)
    return bool(met)


class Trial:
    def __init__(self, seed: int) -> None:
        self.chance, self.numbers = random.Random(seed), dict[bytes, int]()
        self.store, self.stored = Store.at("store"), set[bytes]()
        self.seconds: dict[str, float] = {}  # of an unbroken run
        self.longest_exit = 0.0
        self.add_clips(12)
        extract()
        self.spec = current_snapshot(self.store, None)["ramp"].spec

    def add_clips(self, count: int) -> None:
        for _ in range(count):
            path = f"clips/{(number := 1000 + len(self.numbers))}.wav"
            with wave.open(path, "wb") as file:
                file.setparams((1, 2, 16000, 0, "NONE", ""))
                file.writeframes(bytes(2 * number))
            self.numbers[digest_file(path)] = number

    def scatter(self) -> None:
        """Give compact work, by writing some rows again in small commits."""
        for fingerprint in self.chance.sample(sorted(self.stored), 4):
            writer = FeatureWriter(self.store, self.spec, self.chance.choice(["zarr", "hdf5"]))
            fields = {"values": expected(self.numbers[fingerprint])}
            writer.add(Row(fingerprint, OK, fields, generation=len(self.numbers)))
            writer.commit()

    def check(self) -> None:
        with running(self.store, "check"):
            folder = self.store.feature_folder(self.spec.key)
            log = Log.read(folder, live_commits(folder)).winners()
            rows = log.table.select(["fingerprint", "segment", "row"]).to_pydict()
            for fingerprint, segment, at in zip(*rows.values(), strict=True):
                value = log.segments[segment].row("values", at)
                assert np.array_equal(value, expected(self.numbers[fingerprint])), "a wrong row"
        assert self.stored <= set(rows["fingerprint"]), "a committed row was lost"
        self.stored = set(rows["fingerprint"])

    def round(self, victim: str) -> bool:
        """Whether a kill fell on a live process. The first round of compact or gc is only timed."""
        self.check()
        if victim in ("compact", "gc"):
            self.scatter()
            if victim == "gc":
                compact("store")
        else:
            self.add_clips(
                (12 if victim == "driver" else 40) - len(self.numbers) + len(self.stored)
            )
        leader = FORKS.Process(target=be, args=(victim, ready := FORKS.Event()))
        leader.start()
        try:
            ready.wait()
            killed = self._kill(victim, leader)
            leader.join(120)
            assert leader.exitcode in (0, -signal.SIGKILL), f"{victim} ended with {leader.exitcode}"
            ended = time.monotonic()
            assert until(lambda: not session(leader), 60), "a process outlived its driver"
            self.longest_exit = max(self.longest_exit, time.monotonic() - ended)
        finally:
            for each in session(leader):
                each.kill()
        self.check()
        if victim == "worker":
            assert len(self.stored) == len(self.numbers), "the run did not make up for its worker"
        return killed or leader.exitcode == -signal.SIGKILL

    def _kill(self, victim: str, leader: BaseProcess) -> bool:
        """True if it killed a worker."""
        started = time.monotonic()
        if victim in ("worker", "cluster driver"):
            # Half as the workers start up, and half once they have begun to decode.
            sign = self.chance.choice(["cluster.worker", "media.worker"])
            until(lambda: running_module(leader, sign) or not leader.is_alive(), 60)
            leader.join(self.chance.uniform(0, 3))
        elif victim not in self.seconds:
            leader.join()
            self.seconds[victim] = time.monotonic() - started
        else:
            leader.join(self.chance.uniform(0, self.seconds[victim]))
        if victim != "worker":
            leader.kill()
            return False
        with contextlib.suppress(psutil.NoSuchProcess, IndexError):
            self.chance.choice(running_module(leader, "cluster.worker")).kill()
            return True
        return False


def running_module(leader: BaseProcess, module: str) -> list[psutil.Process]:
    found = []
    for each in session(leader):
        with contextlib.suppress(psutil.Error):
            found += [each] * any(word.endswith(module) for word in each.cmdline())
    return found


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--kills", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--seconds", type=float, default=float("inf"), help="then begin no more")
    parser.add_argument("--victims", default=",".join(SHARES))
    options = parser.parse_args()
    deadline, chosen = time.monotonic() + options.seconds, options.victims.split(",")
    preload = [
        "featcache.api",
        "featcache.features.upkeep.gc",
        "featcache.features.upkeep.verify",
        "featcache.features.upkeep.compact",
        "featcache.extraction.pipeline",
        "h5py",
        "zarr",
    ]
    FORKS.set_forkserver_preload([*preload, "featcache.teachers.precision"])
    stop, rows, kills = FORKS.Event(), FORKS.Value("q", 0), collections.Counter[str]()
    (first := FORKS.Process()).start()  # the server, while this package can be found
    first.join()
    with scratch() as folder, contextlib.chdir(folder):
        Path("ramps.py").write_text(FEATURE)
        Path("clips").mkdir()
        trial = Trial(options.seed)
        reader = FORKS.Process(target=keep_reading, args=(stop, rows), daemon=True)
        reader.start()
        while kills.total() < options.kills and time.monotonic() < deadline:
            (victim,) = trial.chance.choices(chosen, [SHARES[name] for name in chosen])
            kills[victim] += trial.round(victim)
            assert reader.is_alive(), "the reader failed"
        extract()
        trial.check()
        stop.set()
        reader.join()
        assert reader.exitcode == 0 and len(trial.stored) == len(trial.numbers)
        assert not verify("store").damaged
    header(*map(str.capitalize, SHARES), "Clips", "Rows read alongside", "Slowest exit")
    row(
        *(kills[name] for name in SHARES),
        len(trial.numbers),
        rows.value,
        f"{trial.longest_exit:.1f} s",
    )


if __name__ == "__main__":
    main()
