"""Real Dask workers on loopback, and the tasks of a job array."""

import logging
import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import psutil
import pytest
from distributed import Client, LocalCluster
from hypothesis import given
from hypothesis import strategies as st

import featcache
from featcache import FeatcacheError, InputError
from featcache.extraction import cluster, execute
from featcache.extraction.cluster import starting
from featcache.extraction.cluster.dealing import Dealer
from featcache.extraction.cluster.places import parse_cluster
from featcache.features import file_hashes
from tests.making import FEATCACHE, counts, write_video
from tests.processes import all_end, listening, wait_for

CODE = Path(__file__).with_name("worker_features.py")
COLOUR, MIXED, LENGTH = (f"{CODE}:{name}" for name in ("Colour", "mixed", "length"))
EXAMPLE = Path(__file__).parents[1] / "examples/slurm/cluster.yaml"


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    """Of a scheduler with two of Dask's stock workers, in a folder of their own."""
    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "scheduler_port": 0}
    with (
        LocalCluster(n_workers=0, silence_logs=logging.CRITICAL, **local) as scheduler,
        Client(scheduler, set_as_default=False) as client,
    ):
        command = [sys.executable, "-m", "distributed.cli.dask_worker", scheduler.scheduler_address]
        command += ["--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0", "--no-nanny"]
        folder = tmp_path_factory.mktemp("workers")
        workers = [subprocess.Popen(command, cwd=folder, stderr=subprocess.DEVNULL) for _ in "ab"]
        try:
            client.wait_for_workers(2, 60)
            yield client
        finally:
            for worker in workers:
                worker.kill()
                worker.wait()


@pytest.fixture(autouse=True)
def _in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def manifest(tmp_path_factory):
    """Clips of several lengths with up to two captions, a span, a broken file and a missing one."""
    folder = tmp_path_factory.mktemp("manifest")
    rows = ["id,path,end,caption", "span,23.mp4,0.5,a part", "broken,,,no", "missing,,,gone"]
    for seed in range(24):
        write_video(folder / f"{seed}.mp4", seed, 2 + seed, options={"preset": "ultrafast"})
        rows += [f"{seed},,,{'x' * (seed + each)}" for each in range(1, seed % 3 + 1)] or [
            str(seed)
        ]
    (folder / "broken.mp4").write_text("<html>")
    (folder / "list.csv").write_text("\n".join(rows))
    return folder / "list.csv"


def captions(*texts):
    Path("list.csv").write_text("id,caption\n" + "".join(f"{n},{t}\n" for n, t in enumerate(texts)))
    return "list.csv"


def contents(store):
    data = featcache.open(store)
    return {
        (name, item): data[name][item].tolist() if item in data[name] else data[name].status(item)
        for name in data
        for item in data.ids
    }


def test_workers_hash_and_store_what_one_process_would_and_load_once(
    client, manifest, store, monkeypatch
):
    alone = featcache.extract(manifest, "alone", [COLOUR, MIXED])
    monkeypatch.setattr(cluster, "_SPREAD_FILES", 2)
    monkeypatch.setattr(file_hashes, "digest_file", None)  # the driver must not hash
    Path("loads").rename("earlier")
    address = client.scheduler.address
    spread = featcache.extract(manifest, store, [COLOUR, MIXED], cluster=address, backend="hdf5")
    assert (spread.features, spread.failures) == (alone.features, alone.failures)
    assert contents(store) == contents("alone")
    loads, workers = [int(n.split("-")[0]) for n in os.listdir("loads")], client.run(os.getpid)
    assert sorted(loads) == sorted(workers.values())
    assert len(list(store.glob("features/Colour*/seg/*.h5"))) > len(workers)
    assert not any(client.run(lambda: "prefect" in sys.modules).values())
    assert not any(psutil.Process(worker).children() for worker in workers.values())


def test_a_bug_on_a_worker_stops_the_run_and_leaves_the_workers_fit(client, store):
    options = {"features": LENGTH, "cluster": client.scheduler.address}
    with pytest.raises(ZeroDivisionError):
        featcache.extract(captions("a", "bb", "bug"), store, **options)
    assert featcache.extract(captions("a", "bb", "ccc"), store, **options).failed_items == 0


def test_files_that_break_the_decoder_change_or_vanish_cost_only_themselves(
    client, clips, store, monkeypatch
):
    def break_decoders():
        from featcache.media import process

        send, decoder = process.channel.send, process.DecoderProcess
        attempt, process.STALL_SECONDS = decoder._attempt, 0.5
        fates = {"crash.mp4": signal.SIGSEGV, "hang.mp4": signal.SIGSTOP}

        def noting(self, request):
            noting.child = self._child
            return attempt(self, request)

        def signalling(connection, request):
            if fate := fates.get(os.path.basename(request.path)):
                noting.child.send_signal(fate)
            send(connection, request)

        os.environ["FEATCACHE_CORES"] = "1"
        decoder._attempt, process.channel.send = noting, signalling

    def meddle(plan, stage, look_up=execute._look_up):
        write_video(clips / "a.mp4", seed=30)
        (clips / "b.mp4").unlink()
        return look_up(plan, stage)

    for seed, name in enumerate(["crash.mp4", "hang.mp4"], 5):
        write_video(clips / name, seed)
    client.run(break_decoders)
    monkeypatch.setattr(execute, "_look_up", meddle)
    summary = featcache.extract(clips, store, COLOUR, cluster=client.scheduler.address)
    client.run(lambda: setattr(sys.modules["featcache.media.process"], "STALL_SECONDS", 60))
    assert counts(summary, "Colour") == (1, 0, 0, 4)
    assert [(f.status, f.reason.partition(":")[0]) for f in summary.failures] == [
        ("pending", "the file changed during the run"),
        ("pending", "No such file or directory"),
        ("unreadable", "the decoder crashed with SIGSEGV, twice"),
        ("unreadable", "the decoder stalled for 0.5 s, twice"),
    ]


def test_an_item_that_kills_its_worker_costs_that_item(store):
    before = set(psutil.Process().children())
    summary = featcache.extract(captions("poison", *"abcdefg"), store, LENGTH, cluster="local:2")
    assert counts(summary, "length") == (7, 0, 0, 1)
    ((failure),) = summary.failures
    assert (failure.id, failure.status, "died twice" in failure.reason) == ("0", "pending", True)
    assert set(psutil.Process().children()) <= before


@pytest.mark.parametrize("ending", ["ctrl-c", "sigterm to all", "kill"])
def test_a_stopped_driver_takes_its_workers_along_and_they_commit_first(store, ending):
    """The first shard has eight items, and the stop comes in the midst of it."""
    source = captions(*("x" * length for length in range(1, 41)))
    command = [*FEATCACHE, "extract", source, "--store", store, "--features", LENGTH]
    command += ["--set", "length.seconds=0.3", "--cluster", "local:1"]
    options = {"stderr": subprocess.PIPE, "text": True, "process_group": 0}
    child = psutil.Popen(command, env=os.environ | {"MARKS": "marks"}, **options)
    Path("marks").mkdir()
    if ending == "kill":
        wait_for(lambda: len(listening(child.children())) == 2, child)
    else:
        wait_for(lambda: len(os.listdir("marks")) >= 3, child)
    family = child.children(recursive=True)
    assert {host for host, _ in listening([child, *family])} == {"127.0.0.1"}
    os.killpg(child.pid, {"ctrl-c": signal.SIGINT, "kill": signal.SIGKILL}.get(ending, 15))
    for member in family if ending == "sigterm to all" else ():
        member.terminate()
    errors = child.communicate(timeout=30)[1]
    assert all_end(family, 5)
    if ending != "kill":
        assert child.returncode == 1 and "Stopped." in errors and "Traceback" not in errors, errors
        assert (
            2
            <= featcache.plan(source, store, LENGTH, settings={"length.seconds": 0.3})
            .features["length"]
            .cached
            < 8
        )


def test_the_tasks_of_an_array_share_the_work_and_the_last_completes_it(
    manifest, store, monkeypatch
):
    monkeypatch.setattr(file_hashes, "_SETTLED_NS", 0)
    featcache.extract(manifest, "alone", [COLOUR, MIXED])
    hashed, digest = [], file_hashes.digest_file
    monkeypatch.setattr(file_hashes, "digest_file", lambda p: hashed.append(p) or digest(p))
    tasks = [featcache.extract(manifest, store, [COLOUR, MIXED], shard=f"{i}/3") for i in (3, 1, 2)]
    assert sum(task.features["Colour"].computed for task in tasks) == 25
    assert all(0 < task.items < 27 for task in tasks) and len(hashed) == len(set(hashed)) == 25
    assert "1 still to finish" in tasks[1].notes[-1] and "finished last" in tasks[2].notes[-1]
    assert contents(store) == contents("alone") and not any(store.glob("arrays/*"))
    (manifest.parent / "one.csv").write_text("id\n0\n")  # more tasks than files
    for i in range(3):
        last = featcache.extract(manifest.with_name("one.csv"), store, COLOUR, shard=f"{i}/3")
    assert "finished last" in last.notes[-1] and "0" in featcache.open(store, "one")["Colour"]


@given(
    weights=st.lists(st.floats(1, 1000), min_size=1, max_size=200),
    fatal=st.sets(st.integers(0, 199), max_size=3),
    workers=st.integers(1, 8),
)
def test_each_piece_is_finished_once_and_only_fatal_ones_are_given_up(weights, fatal, workers):
    weights = np.array(weights)
    dealer, finished, given_up = Dealer(weights), [], []
    while dealer:
        shard = dealer.deal(workers)
        if fatal.isdisjoint(shard):
            dealer.finished(shard, weights[shard].sum() / 100)
            finished += shard.tolist()
        else:
            given_up += dealer.lost(shard, shard).tolist()
    assert set(given_up) == fatal & set(range(len(weights)))
    assert sorted(finished + given_up) == list(range(len(weights)))


def test_workers_of_different_speeds_end_together():
    weights = np.sort(np.random.default_rng(0).lognormal(3, 1, 20_000))[::-1]
    dealer, speeds, clocks = Dealer(weights), np.array([50, 100, 100, 150]), np.zeros(4)
    while dealer:
        worker, shard = clocks.argmin(), dealer.deal(4)
        seconds = weights[shard].sum() / speeds[worker]
        assert seconds < 120
        clocks[worker] += seconds
        dealer.finished(shard, seconds)
    assert np.ptp(clocks) < 0.005 * clocks.max()


def test_the_example_queue_makes_a_job_with_tls_and_a_refused_job_is_explained(
    store, tmp_path, monkeypatch
):
    sbatch = tmp_path / "sbatch"
    sbatch.write_text('#!/bin/sh\ncp "$1" job.sh\necho "invalid partition: gpu" >&2\nexit 1\n')
    sbatch.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    Path("queue.yaml").write_text(
        EXAMPLE.read_text().replace('"04:00:00"', "4:00:00")
        + "shared_temp_directory: keys\nscheduler_options: {host: 127.0.0.1}\n"
    )
    with pytest.raises(FeatcacheError, match=r"Cannot submit.*invalid partition: gpu"):
        featcache.extract(captions("a"), store, LENGTH, cluster="queue.yaml")
    job = Path("job.sh").read_text()
    for part in ("-t 4:00:00", "--gres=gpu:1", "+ 14280))", "tls://127.0.0.1", "--tls-key"):
        assert part in job


def test_each_gpu_gets_a_worker(tmp_path, monkeypatch):
    (tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho GPU-a GPU-b GPU-c\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setenv("FEATCACHE_CORES", "8")
    place = parse_cluster("local", "auto")
    shares = [starting.local_environment(place, number) for number in range(place.workers)]
    assert [(s["CUDA_VISIBLE_DEVICES"], s["OMP_NUM_THREADS"]) for s in shares] == [
        ("GPU-a", "3"),
        ("GPU-b", "3"),
        ("GPU-c", "2"),
    ]
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "2")
    assert (parse_cluster("local", "auto").gpus, parse_cluster("local", "cpu").gpus) == (("2",), ())


@pytest.mark.parametrize(
    ("options", "edit", "message"),
    [
        ({"cluster": "locl"}, (), "give local, local:N"),
        ({"cluster": "local:0"}, (), "from 1 to"),
        ({"cluster": "none.yaml"}, (), "Cannot read"),
        ({"cluster": "q.yaml"}, ("kind: slurm", "kind: slrum"), "Did you mean 'slurm'"),
        ({"cluster": "q.yaml"}, ("48GB", "48"), "memory with its unit"),
        ({"cluster": "q.yaml"}, ('"04:00:00"', "240"), "needs a walltime"),
        ({"cluster": "q.yaml"}, ("queue:", "security:"), "always uses TLS"),
        ({"cluster": "q.yaml"}, ("queue:", "partition:"), "Unknown setting 'partition'"),
        ({"shard": "9/8"}, (), "task 3 of 8"),
        ({"shard": "/"}, (), "task 3 of 8"),
        ({"backend": "hdf"}, (), "Did you mean 'hdf5'"),
    ],
)
def test_a_mistake_fails_before_any_work(store, options, edit, message):
    Path("q.yaml").write_text(EXAMPLE.read_text().replace(*edit or ("", "")))
    with pytest.raises(InputError, match=message):
        featcache.extract(captions("a"), store, LENGTH, **options)
    assert not store.exists()
