"""verify, compact, gc and unpin, and what damage does to readers."""

import errno
import json
import os
import pickle
import shutil
import socket
import threading
import time

import numpy as np
import pytest
from typer.testing import CliRunner

import featcache
from featcache import InputError, StoreError
from featcache.cli.commands import app
from featcache.features import durable, running, writer
from featcache.features.backends import BACKENDS
from featcache.features.index import find_rows
from featcache.features.leases import unpin
from featcache.features.outcomes import OK, Outcome, Status
from featcache.features.pooling import POOLED, PooledRows
from featcache.features.snapshot import current_snapshot
from featcache.features.status import store_status
from featcache.features.store import Store
from featcache.features.upkeep import compact as compaction
from featcache.features.upkeep.compact import compact
from featcache.features.upkeep.gc import gc
from featcache.features.upkeep.verify import verify
from featcache.features.writer import Row
from tests.making import cli
from tests.stores import bind, commit, files, fill, flip, flip_value, key, numbers, row, spec_of

ALL = [0, 1, 2, 3, 4, 5]
both_backends = pytest.mark.parametrize("store", BACKENDS, indirect=True)


@pytest.fixture
def store(tmp_path, request):
    store = Store.at(tmp_path / "store")
    store.create()
    store.remember_backend(getattr(request, "param", "hdf5"))
    fill(store)
    return store


def collect(store, **options):
    return gc(store.root, delete=True, **{"grace_seconds": 0} | options)


def count(store, pattern):
    return len(list(store.root.glob(pattern)))


def age(store, days):
    for path in store.root.rglob("*"):
        os.utime(path, (path.stat().st_mtime - days * 86400,) * 2)


@both_backends
def test_a_flipped_value_is_never_read_and_repair_makes_just_that_row_pending(store):
    flip_value(store, 3)
    feature = current_snapshot(store, None)["f"]
    for read in (
        lambda: feature["3"],
        lambda: feature.take(["0", "3"]),
        lambda: feature.fields("3"),
    ):
        with pytest.raises(StoreError, match="verify --repair"):
            read()
    before = files(store)
    assert [each.rows for each in verify(store.root).damage] == [1] and files(store) == before
    assert verify(store.root, repair=True).damage[0].repaired
    assert numbers(store) == [0, 1, 2, None, 4, 5] and not verify(store.root).damaged
    compact(store.root)
    generation = current_snapshot(store, None)["f"].rows.next_generation[3]
    commit(store, spec_of(), [row(3, 3, generation=generation)])
    assert numbers(store) == ALL


@both_backends
def test_no_flipped_byte_of_any_file_gives_a_wrong_value(store):
    ragged = spec_of("ragged")
    commit(store, ragged, [Row(key(n), OK, {"values": np.full(n + 1, n)}) for n in range(6)])
    bind(store, 6, g=ragged)
    compact(store.root), collect(store)
    chance, refused = np.random.default_rng(0), 0
    for path in files(store):
        for offset in chance.choice(size := path.stat().st_size, min(size, 12), replace=False):
            flip(path, offset)
            try:
                data = current_snapshot(Store.at(store.root), None)
                assert numbers(data) == ALL
                assert [data["g"][str(n)].tolist() for n in ALL] == [[n] * (n + 1) for n in ALL]
            except StoreError:
                refused += 1
            flip(path, offset)
    assert refused > 40


@both_backends
@pytest.mark.parametrize("harm", [os.unlink, lambda path: os.truncate(path, 4)])
def test_a_segment_that_is_lost_under_a_reader_is_reported_and_repaired(store, harm):
    feature = current_snapshot(store, None)["f"]
    feature["0"]
    harm(store.feature_folder(spec_of().key) / feature.rows.segments[0].layout["values"]["file"])
    with pytest.raises(StoreError, match="cut short"):
        feature.take(["1"])
    assert "cut short" in current_snapshot(store, None)["f"].reason("1")
    assert compact(store.root).features[spec_of().key].damaged_rows == 2
    assert [(d.rows, d.problem) for d in verify(store.root, repair=True).damage] == [
        (2, "missing or cut short")
    ]
    assert numbers(store) == [None, None, 2, 3, 4, 5] and not verify(store.root).damaged


def test_a_search_reads_no_flipped_pooled_vector(store):
    spec, fields = (
        spec_of(teacher="frames"),
        {"values": np.ones((2, 3)), POOLED: np.ones((1, 3), "f4")},
    )
    commit(store, spec, [Row(key(n), OK, fields) for n in ALL]), bind(store, 6, f=spec)
    segment = current_snapshot(store, None)["f"].rows.segments[0]
    assert segment.is_intact(POOLED)
    flip(segment.path, segment.layout[POOLED]["offset"])
    with pytest.raises(StoreError, match="Row 0"):
        PooledRows(current_snapshot(store, None)["f"])
    verify(store.root, repair=True)
    assert PooledRows(current_snapshot(store, None)["f"]).cosines(np.ones(3)).tolist() == [
        -np.inf,
        *[3] * 5,
    ]


def test_a_corrupt_commit_is_refused_spared_by_gc_and_set_aside_by_repair(store):
    os.truncate(min(store.root.glob("features/*/log/*")), 100)
    for call in (numbers, lambda store: compact(store.root)):
        with pytest.raises(StoreError, match="verify --repair"):
            call(store)
    assert collect(store).notes and count(store, "features/*/seg/*") == 3
    assert verify(store.root).damaged and verify(store.root, repair=True).damaged
    assert numbers(store) == [None, None, 2, 3, 4, 5] and not verify(store.root).damaged


@pytest.mark.parametrize("harm", [os.unlink, lambda path: flip(path, 50)])
def test_a_merged_commit_is_restored_from_its_copy(store, harm):
    compact(store.root), collect(store)
    harm(next(store.root.glob("features/*/log/*.parquet")))
    assert not collect(store).kinds and verify(store.root).damaged
    verify(store.root, repair=True)
    assert numbers(store) == ALL and not verify(store.root).damaged


@pytest.mark.parametrize("pattern", ["tables/*", "datasets/*/*"])
def test_after_a_damaged_catalogue_is_repaired_no_value_needs_computing(store, pattern):
    age(store, 9)
    flip(next(store.root.glob(pattern)), 40)
    assert verify(store.root).damaged and verify(store.root, repair=True).damaged
    gc(store.root, delete=True)
    bind(store, 6, f=spec_of())
    assert numbers(store) == ALL and not verify(store.root).damaged


@both_backends
def test_compaction_keeps_winners_absence_ragged_fields_and_derived_rows(store):
    ragged = spec_of("ragged", inputs={"base": spec_of()})
    commit(store, spec_of(), [row(0, 9), row(1, 8, generation=1)])
    items = current_snapshot(store, None).items
    inputs = find_rows(store, ragged, items).inputs_checksum.tolist()
    for n in ALL:
        fields = {"values": np.full((n, 2), n), "times": np.arange(n) / 2}
        outcome = Outcome(Status.NO_AUDIO, "silent") if n == 4 else OK
        commit(store, ragged, [Row(key(n), outcome, None if n == 4 else fields, 0, inputs[n])])
    bind(store, 6, g=ragged)
    assert len(compact(store.root).features) == 2 and collect(store).files
    assert count(store, "features/*/seg/*") == count(store, "features/*/log/*.parquet") == 2
    data = current_snapshot(store, None)
    assert numbers(data) == [0, 8, 2, 3, 4, 5] and data["g"].reason("4") == "silent"
    for n in (0, 1, 2, 3, 5):
        assert data["g"][str(n)].tolist() == [[n, n]] * n
        assert data["g"].fields(str(n))["times"].tolist() == [i / 2 for i in range(n)]
    assert not compact(store.root).features and not collect(store).kinds


def test_compaction_leaves_large_segments_alone_and_converts_on_request(store, monkeypatch):
    monkeypatch.setattr(compaction, "SEGMENT_BYTES", 100)
    assert compact(store.root).features[spec_of().key].written_bytes == 0
    compact(store.root, backend="zarr"), collect(store)
    assert [path.suffix for path in store.root.glob("features/*/seg/*")] == [".zarr"] * 3
    assert numbers(store) == ALL


def test_a_second_compaction_a_writer_and_gc_inside_a_compaction_lose_nothing(store, monkeypatch):
    real = writer.Draft.publish

    def meddle(*arguments, **options):
        monkeypatch.undo()
        commit(store, spec_of(), [row(2, 7, generation=1)])
        compact(store.root)
        assert collect(store).running == ["compact", "write"]
        real(*arguments, **options)

    monkeypatch.setattr(writer.Draft, "publish", meddle)
    compact(store.root)
    for step in (collect, lambda store: compact(store.root), collect):
        step(store)
        assert numbers(store) == [0, 1, 7, 3, 4, 5]
    assert count(store, "features/*/seg/*") == 1


@both_backends
def test_a_full_disk_stops_compaction_cleanly_and_gc_still_works(store, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    commit(store, spec_of(teacher="unbound"), [row(0, 0)])
    before = files(store)
    monkeypatch.setattr(writer, "publish", full)
    with pytest.raises(StoreError, match="No space left"):
        compact(store.root)
    assert files(store) == before
    monkeypatch.setattr(durable.os, "write", full)
    assert collect(store).features == [spec_of(teacher="unbound").key] and numbers(store) == ALL


def test_gc_only_shows_unless_told_and_waits_out_the_grace_period(store):
    age(store, 9)
    new = spec_of(teacher="new")
    fill(store, 4, new), compact(store.root)
    before = files(store)
    assert not gc(store.root, delete=True).kinds
    age(store, 2)
    shown = gc(store.root)
    assert files(store) == before and shown.features == [spec_of().key]
    assert shown.kinds.keys() == {"history", "tables", "features", "commits", "segments"}
    size = sum(path.stat().st_size for path in before)
    assert gc(store.root, delete=True).kinds == shown.kinds
    assert size - sum(path.stat().st_size for path in files(store)) == shown.size_bytes
    assert numbers(store) == list(range(8))


def test_a_lease_and_then_a_pin_keep_a_view_and_what_it_was_derived_from(store):
    derived = spec_of(teacher="derived", inputs={"base": spec_of()})
    inputs = find_rows(store, derived, current_snapshot(store, None).items).inputs_checksum
    commit(store, derived, [row(n, n, inputs_checksum=int(inputs[n])) for n in ALL])
    bind(store, 6, f=derived)
    data = featcache.open(store.root)
    fill(store, 1, spec_of(teacher="new")), compact(store.root), collect(store)
    assert numbers(pickle.loads(pickle.dumps(data))) == ALL and data.pin("run")
    age(store, 30), collect(store)
    assert store_status(store.root).pins == [{"snapshot": data.id, "holder": "run"}]
    assert numbers(pickle.loads(pickle.dumps(data))) == ALL
    with pytest.raises(InputError, match=f"{data.id} by run"):
        unpin(store.root, "another")
    unpin(store.root, "run")
    assert len(collect(store).features) == 2
    for late in (lambda: data.pin("late"), lambda: numbers(pickle.loads(pickle.dumps(data)))):
        with pytest.raises(StoreError, match=r"has lost|is gone"):
            late()


def test_a_view_that_gc_takes_while_it_is_being_opened_is_opened_again(store, monkeypatch):
    def late(snapshot):
        monkeypatch.undo()
        compact(store.root), collect(store), snapshot.take_lease()

    monkeypatch.setattr("featcache.features.snapshot.Snapshot.take_lease", late)
    assert numbers(featcache.open(store.root)) == ALL


def test_damage_under_a_pin_is_reported_even_after_repair(store):
    featcache.open(store.root).pin("run")
    flip_value(store, 0)
    verify(store.root, repair=True)
    assert "Start run again" in verify(store.root).damage[0].problem
    assert len(unpin(store.root, all=True, lease=True).leases) == 1
    assert not verify(store.root).damaged and not collect(store).snapshots


def test_gc_keeps_each_recipes_names_a_stopped_build_and_files_that_are_not_ours(store):
    other, stopped = spec_of(teacher="other"), spec_of(teacher="stopped")
    commit(store, other, [row(0, 7)]), commit(store, stopped, [row(0, 8)])
    bind(store, 6, recipe="paper", f=other), bind(store, 6, False, f=stopped)
    bind(store, 6, f=spec_of())
    for name in ("runs/mine/head.pt", "features/notes.txt", ".notes.tmp"):
        durable.publish(store.root / name, b"")
    for _ in range(12):
        durable.publish(store.root / f"runs/{durable.unique_id()}.json", b"")
    assert collect(store).kinds.keys() == {"history", "runs"}
    assert collect(store).unfinished == [stopped.key] and count(store, "runs/*") == 11
    assert collect(store, unfinished=True).features == [stopped.key]
    assert numbers(featcache.open(store.root, recipe="paper"))[0] == 7 and numbers(store) == ALL


def test_gc_spares_work_on_another_machine_until_its_heartbeat_stops(store, monkeypatch):
    monkeypatch.setattr(socket, "gethostname", lambda: "another")
    with running.running(store, "extract"):
        monkeypatch.undo()
        compact(store.root)
        assert not collect(store).kinds
        age(store, 1)
        assert collect(store).kinds.keys() == {"commits", "segments", "leftovers"}


def test_work_waits_for_a_gc_that_is_deleting(store):
    late = threading.Thread(target=commit, args=(store, spec_of(), [row(0, 7, generation=1)]))
    with running.announced(store, running.GC):
        late.start(), time.sleep(0.2)
        assert numbers(store) == ALL
    late.join()
    assert numbers(store)[0] == 7


@both_backends
def test_a_store_works_moved_copied_and_read_only(store, tmp_path, monkeypatch):
    data = featcache.open(store.root)
    data.pin("run"), compact(store.root)
    shutil.copytree(store.root, tmp_path / "copy é", copy_function=shutil.copy)
    moved = Store.at(store.root.rename(tmp_path / "moved"))
    for each in (moved, Store.at(tmp_path / "copy é")):
        collect(each)
        assert numbers(each) == numbers(featcache.open(each.root, snapshot=data.id)) == ALL
    real = type(tmp_path).open

    def read_only(path, mode="r", *others, **options):  # permissions would not stop root
        if "w" in mode:
            raise OSError(errno.EROFS, "Read-only file system")
        return real(path, mode, *others, **options)

    monkeypatch.setattr(type(tmp_path), "open", read_only)
    data = featcache.open(moved.root)
    assert numbers(data) == ALL and not data.pin("run") and store_status(moved.root).datasets
    assert not verify(moved.root).damaged and not gc(moved.root).deleted
    with pytest.raises(StoreError, match="Read-only"):
        collect(moved)


@pytest.mark.parametrize("call", [verify, compact, gc, unpin, featcache.open])
def test_a_newer_format_is_left_alone(store, call):
    (store.root / "featcache.json").write_text('{"format_version": 2}')
    with pytest.raises(StoreError, match="Upgrade"):
        call(store.root)


def test_the_commands_print_json_or_text_and_exit_with_3_on_damage(store):
    def run(*arguments):
        return CliRunner().invoke(app, [*arguments, "--store", str(store.root)])

    flip_value(store, 1)
    assert "Add --repair" in run("verify").stdout
    done = cli("verify", "--repair", "--json", "--store", store.root)
    report = json.loads(done.stdout)
    assert (done.returncode, report["rows"], report["damage"][0]["rows"]) == (3, 6, 1)
    assert run("verify").exit_code == 0 and "3 to 1" in run("compact").stdout
    assert "Add --delete to free" in run("gc", "--grace", "0").stdout
    assert json.loads(run("gc", "--grace", "12h", "--delete", "--json").stdout)["files"] == 0
    assert isinstance(run("gc", "--grace", "5").exception, InputError)
    featcache.open(store.root).pin(os.path.abspath("run"))
    assert "is pinned by" in run("status").stdout and "Released" in run("unpin", "run").stdout
