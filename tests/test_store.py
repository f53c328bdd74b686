import errno
import json
import os
import time

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import zarr
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

import featcache
from featcache import AbsentError, InputError, StoreError
from featcache.datasets import Item
from featcache.features import file_hashes
from featcache.features.backends import BACKENDS
from featcache.features.index import find_rows
from featcache.features.items import FINGERPRINT, ItemTable
from featcache.features.joins import first_matches
from featcache.features.outcomes import OK, Outcome, Status
from featcache.features.spec import FeatureSpec
from featcache.features.store import Store
from featcache.features.values import Segment, Transcript, to_value, utf8
from featcache.features.writer import FeatureWriter, Row
from tests.stores import bind, commit, key, row, spec_of


def look_up(store, spec, numbers):
    keys = [key(number) for number in numbers]
    return find_rows(store, spec, ItemTable.of([Item("", "")] * len(keys), keys))


def value_files(store):
    return sorted(
        [*store.root.glob("features/*/seg/*/values/c*"), *store.root.glob("*/*/seg/*.h5")]
    )


@pytest.fixture(params=BACKENDS)
def store(tmp_path, request):
    store = Store.at(tmp_path / "store")
    store.create()
    store.remember_backend(request.param)
    return store


@pytest.mark.parametrize("backend", BACKENDS)
@settings(max_examples=20)
@given(st.data(), st.sampled_from(["fixed", "ragged"]), st.sampled_from(["f2", "f4", "i8", "u1"]))
def test_the_stock_library_and_our_reader_both_give_back_what_was_written(
    tmp_path_factory, backend, data, kind, dtype
):
    store, spec = Store.at(tmp_path_factory.mktemp("store")), spec_of(kind)
    shape = st.just((2, 3)) if kind == "fixed" else st.tuples(st.integers(0, 4), st.just(3))
    values = data.draw(st.lists(arrays(dtype, shape), min_size=1, max_size=6))
    commit(store, spec, [Row(key(n), OK, {"values": v}) for n, v in enumerate(values)], backend)
    rows = look_up(store, spec, range(len(values)))
    (segment,) = store.feature_folder(spec.key).glob("seg/*")
    group = {"zarr": zarr.open_group, "hdf5": h5py.File}[backend](segment, mode="r")
    for n, value in enumerate(values):
        where = n if kind == "fixed" else slice(*group["values_offsets"][n : n + 2])
        assert (
            rows.fields(n)["values"].tobytes()
            == group["values"][where].tobytes()
            == value.tobytes()
        )
        assert group["fingerprints"][n].tobytes() == key(n)


def test_a_store_mixes_backends_and_keeps_to_the_last_one_chosen(tmp_path):
    store = Store.at(tmp_path)
    for n, backend in enumerate([None, "hdf5", None, "zarr", None]):
        commit(store, spec_of(), [row(n, n)], backend)
    suffixes = [path.suffix for path in sorted(tmp_path.glob("features/*/seg/*"))]
    assert suffixes == [".zarr", ".h5", ".h5", ".zarr", ".zarr"]
    assert [look_up(store, spec_of(), range(5)).field(n)[0] for n in range(5)] == [0, 1, 2, 3, 4]
    with pytest.raises(InputError, match="Did you mean 'hdf5'"):
        FeatureWriter(store, spec_of(), "hdf")


def test_rows_of_zeros_among_many_chunks_shift_nothing(store):
    values = np.random.default_rng(0).integers(1, 9, (301, 12, 512)).astype("i2")
    values[40:200] = 0
    commit(store, spec_of(), [Row(key(n), OK, {"values": value}) for n, value in enumerate(values)])
    rows = look_up(store, spec_of(), range(301))
    assert np.array_equal([rows.fields(n)["values"] for n in range(301)], values)


def test_texts_and_transcripts_come_back_whole(store):
    transcript = Transcript("नमस्ते 🎬", "hi", (Segment(0.5, 2.0, "नमस्ते 🎬"),))
    commit(store, spec_of("transcript"), [Row(key(0), OK, transcript.fields())])
    commit(store, spec_of("text"), [Row(key(0), OK, {"values": utf8("")})])
    assert (
        to_value("transcript", look_up(store, spec_of("transcript"), [0]).fields(0).get)
        == transcript
    )
    assert to_value("text", look_up(store, spec_of("text"), [0]).fields(0).get) == ""


def test_of_two_rows_the_first_wins_unless_the_second_is_a_later_generation(store):
    commit(store, spec_of(), [row(0, 1), row(1, 1)])
    commit(store, spec_of(), [row(0, 2), row(1, 2, generation=1)])
    rows = look_up(store, spec_of(), [0, 1, 2])
    assert [rows.fields(n)["values"][0] for n in (0, 1)] == [1, 2]
    assert rows.outcome(2).status == "pending"
    assert rows.next_generation.tolist() == [1, 2, 0]


def test_a_derived_row_is_pending_once_the_row_it_read_is_replaced(store):
    base = spec_of()
    derived = spec_of(inputs={"base": base})
    commit(store, base, [row(0, 1), row(1, 1)])
    checksums = look_up(store, derived, [0, 1]).inputs_checksum.tolist()
    commit(store, derived, [row(n, 5, inputs_checksum=checksums[n]) for n in (0, 1)])
    commit(store, base, [row(0, 1, generation=1), row(1, 2, generation=1)])
    assert [look_up(store, derived, [0, 1]).outcome(n).status for n in (0, 1)] == ["ok", "pending"]


@pytest.mark.parametrize("harm", [os.unlink, lambda path: os.truncate(path, 4)])
def test_a_lost_segment_is_pending_and_never_read_as_fill_values(store, harm):
    commit(store, spec_of(), [row(0, 1), Row(key(1), Outcome(Status.NO_VIDEO, "none"))])
    earlier = look_up(store, spec_of(), [0])
    harm(value_files(store)[0])
    assert [look_up(store, spec_of(), [0, 1]).outcome(n).status for n in (0, 1)] == [
        "pending",
        "no_video",
    ]
    with pytest.raises(StoreError, match="missing or cut short"):
        earlier.fields(0)


def test_a_failure_at_any_flush_publishes_all_of_a_commit_or_none(store, monkeypatch):
    outcomes, real = set(), os.fsync
    commit(store, spec_of(), [row(99, 0)])
    for failing in range(16):
        calls = iter(range(100))

        def fsync(descriptor, calls=calls, failing=failing):
            if next(calls) == failing:
                raise OSError(errno.ENOSPC, "No space left on device")
            real(descriptor)

        monkeypatch.setattr(os, "fsync", fsync)
        try:
            commit(store, spec_of(), [row(failing, failing)])
            acknowledged = True
        except StoreError as error:
            assert "No space left" in str(error)
            acknowledged = False
        rows = look_up(store, spec_of(), [failing])
        stored = rows.outcome(0).status == "ok"
        assert not stored or rows.fields(0)["values"][0] == failing
        outcomes.add((acknowledged, stored))
    assert outcomes == {(False, False), (False, True), (True, True)}


def test_a_commit_says_where_its_arrays_lie(store):
    commit(store, spec_of(), [row(0, 7)])
    folder = store.feature_folder(spec_of().key)
    (layout,) = json.loads(pq.read_schema(next(folder.glob("log/*.parquet"))).metadata[b"segments"])
    at = layout["values"]
    assert np.fromfile(folder / at["file"], at["dtype"], 3, offset=at["offset"]).tolist() == [
        7,
        7,
        7,
    ]
    assert (
        FeatureSpec.model_validate_json((folder / "feature.json").read_text()).key == spec_of().key
    )


def test_a_newer_format_is_refused(store):
    (store.root / "featcache.json").write_text('{"format_version": 2}')
    with pytest.raises(StoreError, match=r"format 2.*Upgrade"):
        Store.at(store.root)


def test_a_file_is_hashed_again_only_when_it_may_have_changed(store, tmp_path, monkeypatch):
    path, reads, real = tmp_path / "a.mp4", [], file_hashes.digest_file
    monkeypatch.setattr(file_hashes, "digest_file", lambda p: reads.append(p) or real(p))

    def digest():
        hashes = store.file_hashes(tmp_path)
        hashes.look_up([str(path)])
        hashes.remember()
        return hashes.digests[str(path)][1]

    path.write_bytes(b"first")
    first = digest()
    assert (digest(), len(reads)) == (first, 2)  # too fresh for its times to be trusted
    monkeypatch.setattr(file_hashes, "_SETTLED_NS", 0)
    time.sleep(0.05)
    assert (digest(), digest(), len(reads)) == (first, first, 3)
    before = path.stat()
    path.write_bytes(b"other")
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert digest() != first


@pytest.mark.parametrize("sizes", [(5000, 9000), (9000, 5000), (30, 5000), (5000, 0)])
def test_matching_fingerprints_agrees_with_a_dictionary(sizes):
    chance = np.random.default_rng(0)
    pool = chance.integers(0, 256, (6000, 16), np.uint8)
    pool[:2000, :8] = pool[0, :8]  # these differ only where the table does not look
    pool[-1] = 0  # as a null's bytes are
    wanted, keys = ([pool[n].tobytes() for n in chance.integers(0, 6000, size)] for size in sizes)
    wanted[7], keys = None, [*keys, pool[-1].tobytes()]
    first = {each: n for n, each in reversed(list(enumerate(keys)))}
    found = first_matches(pa.array(wanted, FINGERPRINT)[3:], pa.array(keys, FINGERPRINT))
    assert found.tolist() == [first.get(each, -1) for each in wanted[3:]]


@pytest.mark.parametrize("width", [0, 3, 20_000])
@pytest.mark.parametrize("segments", [1, 3])
def test_a_batch_is_a_copy_of_its_rows_in_the_order_asked(store, width, segments):
    values = np.random.default_rng(0).normal(size=(6, 2, width)).astype("f2")
    for part in np.array_split(range(6), segments):
        commit(store, spec_of(), [Row(key(n), OK, {"values": values[n]}) for n in part])
    bind(store, 6, f=spec_of())
    feature = featcache.open(store.root)["f"]
    feature.take(["5", "0"])[:] = 0
    assert np.array_equal(feature.take(["5", "0", "3", "5"]), values[[5, 0, 3, 5]])
    assert feature.take([]).shape == (0, 2, width)


def test_the_first_reads_of_a_large_dataset_agree_with_the_later_ones(tmp_path):
    store = Store.at(tmp_path)
    store.create()
    commit(store, spec_of(), [row(n, n % 100) for n in range(1, 10_001)], "hdf5")
    commit(store, spec_of(), [row(9, 50), row(10_000, 7, generation=1)])
    bind(store, 10_001, f=spec_of())
    feature = featcache.open(tmp_path)["f"]
    for attempt in range(6):
        assert feature.take(["9", "10000", "9"])[:, 0].tolist() == [9, 7, 9]
        with pytest.raises(AbsentError, match="pending"):
            feature["0"]
        assert ("rows" in vars(feature)) == (attempt > 3)
    for unknown in ("x", 7):
        with pytest.raises(AbsentError, match="no item"):
            featcache.open(tmp_path)["f"][unknown]
