"""Kills, crashes and races: nothing committed is lost, and a rerun finishes."""

import contextlib
import random
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import av
import numpy as np
import psutil
import pytest
import torch

import featcache
from featcache import FeatcacheError
from featcache.extraction import execute
from featcache.extraction.lanes import MemoryGuard
from featcache.features import file_hashes
from featcache.media import process, read_frames
from featcache.media.requests import PassingFault, Request, Restart, Sampling
from featcache.teachers.clip import _ClipRunner
from tests.making import FEATCACHE, counts, write_video
from tests.processes import all_end, wait_for

CLIPS = 60


@pytest.fixture(scope="module")
def job(tmp_path_factory, tiny_clip):
    """A command that takes several seconds, and what an unbroken run of it stores."""
    folder = tmp_path_factory.mktemp("job")
    for seed in range(CLIPS):
        write_video(
            folder / f"{seed}.mp4", seed, 100, options={"preset": "ultrafast"}, size=(320, 240)
        )
    (folder / "list.csv").write_text(
        "id,caption\n" + "".join(f"{n},clip {n}\n" for n in range(CLIPS))
    )
    command = [*FEATCACHE, "extract", folder / "list.csv", "--recipe", "zero-shot"]
    command += ["--set", f"clip.model={tiny_clip}", "--set", "clip.num_frames=100", "--store"]
    subprocess.run([*command, folder / "unbroken"], check=True, capture_output=True)
    return command, featcache.open(folder / "unbroken")


def checked_values(store, unbroken):
    """How many values the store has, each checked against the unbroken run."""
    if not any(store.glob("datasets/*/[0-9]*.json")):
        return 0
    data = featcache.open(store)
    stored = [(name, item) for name in data for item in data.ids if item in data[name]]
    for name, item in stored:
        assert np.array_equal(data[name][item], unbroken[name][item])
    return len(stored)


def test_after_kills_at_any_moment_a_rerun_gives_the_values_of_an_unbroken_run(job, store):
    command, unbroken = job
    chance, stored = random.Random(0), [0]

    def more(pattern):
        before = len(list(store.glob(pattern)))
        return lambda: len(list(store.glob(pattern))) > before

    def after(seconds):
        deadline = time.monotonic() + seconds
        return lambda: time.monotonic() > deadline

    moments = ["*", "datasets/*", "features/*", "features/*/seg/*", "features/*/log/*.parquet"]
    for moment in [
        *moments,
        *(chance.uniform(0.3, 5) for _ in range(3)),
        "features/clip_text*/seg/*",
    ]:
        due = more(moment) if isinstance(moment, str) else after(moment)
        child = psutil.Popen([*command, store], stdout=subprocess.DEVNULL)
        wait_for(due, child)
        family = []
        with contextlib.suppress(psutil.NoSuchProcess):
            family = child.children(recursive=True)
            child.kill()
        child.wait()
        assert all_end(family)
        stored.append(checked_values(store, unbroken))
    assert stored == sorted(stored) and any(0 < count < 2 * CLIPS for count in stored)
    subprocess.run([*command, store], check=True, capture_output=True)
    assert checked_values(store, unbroken) == 2 * CLIPS


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGINT])
def test_sigterm_or_ctrl_c_ends_cleanly_and_keeps_what_is_finished(job, store, stop):
    command, unbroken = job
    child = subprocess.Popen([*command, store], stderr=subprocess.PIPE, text=True)
    wait_for(lambda: any(store.glob("features/*/log/*.parquet")), child)
    child.send_signal(stop)
    errors = child.communicate()[1]
    assert (child.returncode, "Traceback" in errors, "run again to resume" in errors) == (
        1,
        False,
        True,
    )
    assert checked_values(store, unbroken) > 0


def test_overlapping_runs_agree(job, store):
    command, unbroken = job
    children = [subprocess.Popen([*command, store], stdout=subprocess.DEVNULL) for _ in range(2)]
    assert [child.wait() for child in children] == [0, 0]
    assert checked_values(store, unbroken) == 2 * CLIPS


def decode_with_signals(path, signals):
    """Signal the decoder's child on the first frame of each try. The rest fills its pipe."""
    signals, pieces, fresh = list(signals), [], True
    with contextlib.closing(process.DecoderProcess()) as decoder:
        for piece in decoder.decode(Request(str(path), (Sampling(30),))):
            if fresh and signals:
                decoder._child.send_signal(signals.pop())
            fresh = isinstance(piece, Restart)
            pieces = [] if fresh else [*pieces, piece]
        *_, afterwards = decoder.decode(Request(str(path), (Sampling(1),)))
    assert afterwards.video.status == "ok"
    return pieces


def test_a_file_is_unreadable_only_if_it_breaks_the_decoder_twice(tmp_path, monkeypatch):
    path = write_video(tmp_path / "a.mp4", size=(640, 480), options={"preset": "ultrafast"})
    assert len(decode_with_signals(path, [signal.SIGSEGV])) == 31
    (report,) = decode_with_signals(path, [signal.SIGSEGV] * 2)
    assert report.video == ("unreadable", "the decoder crashed with SIGSEGV, twice")
    with pytest.raises(PassingFault, match="killed"):
        decode_with_signals(path, [signal.SIGKILL] * 2)
    monkeypatch.setattr(process, "STALL_SECONDS", 2)
    (report,) = decode_with_signals(path, [signal.SIGSTOP] * 2)
    assert report.video == ("unreadable", "the decoder stalled for 2 s, twice")


def test_a_file_that_changes_or_vanishes_mid_run_is_not_cached(extract, clips, store, monkeypatch):
    original, look_up = {n: (clips / n).read_bytes() for n in ("a.mp4", "b.mp4")}, execute._look_up

    def meddle(plan, stage):
        write_video(clips / "a.mp4", seed=30)
        (clips / "b.mp4").unlink()
        return look_up(plan, stage)

    with monkeypatch.context() as patch:
        patch.setattr(execute, "_look_up", meddle)
        summary = extract(clips)
    assert counts(summary) == (1, 0, 0, 2)
    assert ["changed" in summary.failures[0].reason, "No such" in summary.failures[1].reason] == [
        True
    ] * 2
    for name, content in original.items():
        (clips / name).write_bytes(content)
    assert counts(extract(clips)) == (2, 1, 0, 0)


def test_an_flv_cut_between_two_packets_is_damaged(tmp_path):
    path = write_video(tmp_path / "a.flv", frames=100)
    with av.open(path) as container:
        cut = [packet.pos for packet in container.demux()][50]
    path.write_bytes(path.read_bytes()[:cut])
    assert read_frames(path).reason.startswith(f"the file ends after {cut:,} of its")


def test_a_bug_stops_the_run_and_blames_no_item(extract, clips, store, monkeypatch):
    extract(clips)
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(_ClipRunner, "combine", lambda *_: 1 / 0)
        extract(clips, settings={"clip.num_frames": 3})
    assert not [c for c in psutil.Process().children() if "featcache.media.worker" in c.cmdline()]
    assert featcache.open(store)["clip"]["a.mp4"].shape == (12, 32)  # the name has not moved
    assert counts(extract(clips, settings={"clip.num_frames": 3})) == (3, 0, 0, 0)


def test_a_deleted_segment_is_recomputed(extract, clips, store):
    extract(clips)
    before = featcache.open(store)["clip"]["a.mp4"]
    for file in store.glob("features/*/seg/*/values/c*"):
        file.unlink()
    assert counts(extract(clips)) == (3, 0, 0, 0)
    assert np.array_equal(featcache.open(store)["clip"]["a.mp4"], before)


class Cramped:
    """Stands in for a model on a device with room for so many units."""

    def __init__(self, room):
        self.batch_size, self.room, self.held = 16, room, []

    def encode(self, batch):
        self.held.append(len(batch))
        try:
            if sum(self.held) > self.room:
                raise torch.OutOfMemoryError
            time.sleep(0.05)
            return [-number for number in batch]
        finally:
            self.held.remove(len(batch))


@pytest.mark.parametrize(("room", "batch_size"), [(5, 4), (16, 16)])
def test_out_of_memory_makes_lanes_take_turns_and_then_halves_the_batch(room, batch_size):
    runner, guard = Cramped(room), MemoryGuard(2)
    with ThreadPoolExecutor(2) as lanes:
        outputs = list(lanes.map(guard.encode, [runner] * 2, [range(16)] * 2))
    assert outputs == [[-number for number in range(16)]] * 2
    assert runner.batch_size == batch_size
    with pytest.raises(FeatcacheError, match="batch of one"):
        guard.encode(Cramped(0), range(4))


def test_a_file_that_is_there_but_cannot_be_hashed_has_no_old_values(
    extract, clips, store, monkeypatch
):
    extract(clips)
    real = file_hashes.digest_file

    def while_growing(path):
        if path.endswith("a.mp4"):
            with open(path, "ab") as file:
                file.write(b"more")
        return real(path)

    write_video(clips / "a.mp4", seed=40)
    monkeypatch.setattr(file_hashes, "digest_file", while_growing)
    assert "Still being written" in extract(clips).failures[0].reason
    assert "a.mp4" not in featcache.open(store)["clip"]
