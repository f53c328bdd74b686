"""Random sequences of edits, runs, crashes and upkeep, against a model of the store."""

import contextlib
import itertools
import os
import random
import shutil
import signal
import subprocess
import sys
import time

import numpy as np
import pytest

import featcache
from featcache.features.leases import unpin
from featcache.features.snapshot import current_snapshot
from featcache.features.store import Store
from featcache.features.upkeep.compact import compact
from featcache.features.upkeep.gc import gc
from featcache.features.upkeep.verify import verify
from tests.making import write_wav
from tests.stores import fill, numbers

FEATURE = """
from featcache import feature

@feature(audio=16000)
def length(sample, scale=1):
    return [len(sample.audio) * scale]
"""


def collect(store):
    gc(store, delete=True, grace_seconds=0)


@contextlib.contextmanager
def crashing(store, step):
    """Leaves the store as a kill would have, just before that flush or rename."""
    steps, image = itertools.count(), store.with_name("image")
    with pytest.MonkeyPatch.context() as patch:
        for name in ("fsync", "rename", "replace"):

            def call(*arguments, real=getattr(os, name)):  # noqa: B008
                if next(steps) == step:
                    shutil.copytree(store, image)
                return real(*arguments)

            patch.setattr(os, name, call)
        yield
    if image.exists():
        shutil.rmtree(store)
        image.rename(store)


def values(data):
    return {each: data["length"][each].item() for each in data.ids}


class World:
    """A file's content is a number, which is its length. The model is the attributes."""

    def __init__(self, folder, seed):
        self.chance, self.clips, self.store = (
            random.Random(seed),
            folder / "clips",
            folder / "store",
        )
        self.files, self.scale, self.names = {}, 1, itertools.count()
        self.view, self.pinned = None, {}  # what readers see: now, and by snapshot
        self.kept, self.perhaps = set(), set()  # (scale, content) that is stored, or may be
        self.add(), self.extract()

    def _write(self, name):
        self.files[name] = 1000 + self.chance.randrange(12)  # so that contents recur
        write_wav(self.clips / name, np.zeros(self.files[name]))

    def add(self):
        self._write(f"{next(self.names)}.wav")

    def edit(self):
        self._write(self.chance.choice(list(self.files)))

    def rename(self):
        old, new = self.chance.choice(list(self.files)), f"{next(self.names)}.wav"
        (self.clips / old).rename(self.clips / new)
        self.files[new] = self.files.pop(old)

    def change_setting(self):
        self.scale = 3 - self.scale

    def _run(self):
        wanted = {(self.scale, content) for content in self.files.values()}
        options = {
            "settings": {"length.scale": self.scale},
            "backend": self.chance.choice(["zarr", "hdf5"]),
        }
        summary = featcache.extract(self.clips, self.store, "lengths:length", **options)
        computed = summary.features["length"].computed
        assert len(wanted - self.perhaps) <= computed <= len(wanted - self.kept)
        self.perhaps |= wanted
        return wanted, {name: content * self.scale for name, content in self.files.items()}

    def extract(self):
        wanted, self.view = self._run()
        self.kept |= wanted
        self.bound = self.scale

    def crash(self):
        victim = self.chance.choice([self._run, self.compact, self.gc])
        with crashing(self.store, self.chance.randrange(16 if victim == self._run else 6)):
            result = victim()
        if result and values(current_snapshot(Store.at(self.store), None)) == result[1]:
            self.view, self.bound = result[1], self.scale

    def compact(self):
        compact(self.store)

    def gc(self):
        collect(self.store)
        self.kept = {(scale, content) for scale, content in self.kept if scale == self.bound}

    def pin(self):
        unpin(self.store, all=True, lease=True)
        data = featcache.open(self.store)
        self.pinned = {data.id: self.view} if data.pin("run") else None

    def check(self):
        assert values(current_snapshot(Store.at(self.store), None)) == self.view
        for snapshot_id, view in self.pinned.items():
            assert values(featcache.open(self.store, snapshot=snapshot_id)) == view
        assert not verify(self.store).damaged


@pytest.mark.parametrize("seed", range(int(os.environ.get("FEATCACHE_SEQUENCES", 1))))
def test_any_sequence_keeps_what_is_committed_and_shows_no_wrong_row(tmp_path, monkeypatch, seed):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.delitem(sys.modules, "lengths", raising=False)
    (tmp_path / "lengths.py").write_text(FEATURE)
    world = World(tmp_path, seed)
    weights = {"add": 3, "edit": 3, "rename": 2, "change_setting": 1, "extract": 3, "crash": 4}
    weights |= {"compact": 2, "gc": 3, "pin": 1}
    for step in [*world.chance.choices(list(weights), weights.values(), k=40), "extract"]:
        print(step)
        getattr(world, step)()
        world.check()


@pytest.mark.parametrize("victim", [compact, collect])
def test_a_crash_at_every_step_of_upkeep_loses_nothing_and_a_rerun_finishes(tmp_path, victim):
    start = Store.at(tmp_path / "start")
    start.create(), start.remember_backend("hdf5"), fill(start, 2)
    if victim is collect:
        compact(start.root), fill(start, 3), compact(start.root)
    for step in range(14):
        store = Store.at(shutil.copytree(start.root, tmp_path / str(step)))
        with crashing(store.root, step):
            victim(store.root)
        for rerun in (verify, compact, collect):
            assert not getattr(rerun(store.root), "damaged", False)
            assert numbers(store) == numbers(start)
        assert [len(list(store.root.glob(f"features/*/{at}"))) for at in ("seg/*", "log/.*")] == [
            1,
            0,
        ]


CHURN = """
import itertools, sys
from featcache.features.store import Store
from featcache.features.upkeep import compact, gc
from tests.stores import commit, row, spec_of

store = Store.at(sys.argv[1])
for n in itertools.count(int(sys.argv[2])):
    commit(store, spec_of(), [row(n % 6, n % 6, generation=n)])
    compact.compact(store.root)
    gc.gc(store.root, delete=True, grace_seconds=0)
    print(flush=True)
"""


def test_a_reader_sees_every_row_while_two_processes_compact_and_collect_until_killed(tmp_path):
    store = Store.at(tmp_path / "store")
    store.create(), store.remember_backend("hdf5"), fill(store)
    commands = ([sys.executable, "-c", CHURN, store.root, first] for first in ("1", "4"))
    children = [subprocess.Popen(command, stdout=subprocess.PIPE) for command in commands]
    try:
        assert all(child.stdout.readline() for child in children)
        deadline = time.monotonic() + 1.5
        while time.monotonic() < deadline:
            data = featcache.open(store.root)
            assert numbers(data) == [0, 1, 2, 3, 4, 5]
            unpin(store.root, all=True, lease=True)
    finally:
        for child in children:
            child.kill(), child.communicate()
    assert [child.returncode for child in children] == [-signal.SIGKILL] * 2
    compact(store.root), collect(store.root)
    assert numbers(store) == [0, 1, 2, 3, 4, 5] and not verify(store.root).damaged
    assert len(list(store.root.glob("features/*/seg/*"))) == 1


def test_recomputing_finds_a_teacher_that_has_drifted(tmp_path, monkeypatch, store):
    from featcache.extraction import drift

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setenv("GAIN", "1")
    source = FEATURE.replace("* scale", "* float(os.environ['GAIN'])") + "import os"
    (tmp_path / "drifting.py").write_text(source)
    for n in range(3):
        write_wav(tmp_path / f"clips/{n}.wav", np.zeros(1000 + n))
    featcache.extract("clips", store, "drifting:length")
    write_wav(tmp_path / "clips/2.wav", np.zeros(2000))  # an edit is no drift
    result = drift.verify(store, recompute=5)
    assert (result.recomputed, result.damaged) == (2, False)
    monkeypatch.setenv("GAIN", "1.5")
    assert drift.verify(store, recompute=5, repair=True).damage[0].rows == 2
    assert featcache.open(store)["length"].status("0.wav") == "pending"
