"""export and import."""

import json
import resource
import tracemalloc

import h5py
import numpy as np
import pyarrow.parquet as pq
import pytest
import zarr

import featcache
from featcache import FeatcacheError, InputError, StoreError
from featcache.features.exchange import arrays, exporting, to_zarr
from featcache.features.exchange.exporting import export
from featcache.features.exchange.importing import import_features
from featcache.features.fingerprints import text_fingerprint
from featcache.features.outcomes import OK, Outcome, Status
from featcache.features.status import store_status
from featcache.features.store import Store
from featcache.features.values import Segment, Transcript
from featcache.features.writer import Row
from tests.making import cli_json
from tests.stores import bind, commit, fill, flip_value, key, row, spec_of

CAPTIONS = [("a", "b"), (), ("c",), ("a",)]


@pytest.fixture(scope="module")
def mixed(tmp_path_factory):
    """Item 0 has no sound, and item 3 is damaged."""
    store = Store.at(tmp_path_factory.mktemp("store"))
    store.create()
    specs = {"f": spec_of(), "g": spec_of("ragged"), "t": spec_of("transcript")}
    silent = Row(key(0), Outcome(Status.NO_AUDIO))
    damaged = row(3, 3)._replace(outcome=Outcome(Status.DAMAGED))
    commit(store, specs["f"], [damaged, silent, row(2, 2), row(1, 1)], "hdf5")
    ragged = [Row(key(n), OK, {"values": np.full((n - 1, 2), n)}) for n in (1, 2, 3)]
    commit(store, specs["g"], [silent, *ragged])
    said = {n: Transcript(f"é{n}", "fr", (Segment(0, 1, f"é{n}"),)).fields() for n in (1, 2, 3)}
    commit(store, specs["t"], [silent, *(Row(key(n), OK, said[n]) for n in said)])
    specs["c"] = spec_of(subject="captions")
    commit(
        store,
        specs["c"],
        [Row(text_fingerprint(c), OK, {"values": np.array([ord(c)])}) for c in "abc"],
    )
    bind(store, 4, captions=CAPTIONS, **specs)
    return store.root


def read_tree(path, format, name):
    if format == "npy":
        file = next(path.glob(f"{name}.*"))
        return json.loads(file.read_text()) if file.suffix == ".json" else np.load(file).tolist()
    if format == "zarr":
        return zarr.open_group(path, mode="r")[name][:].tolist()
    with h5py.File(path) as file:
        return (file[name].asstr() if file[name].dtype == object else file[name])[:].tolist()


@pytest.mark.parametrize("small", [False, True])
@pytest.mark.parametrize("format", ["zarr", "hdf5", "npy"])
def test_stock_libraries_read_an_export(mixed, tmp_path, monkeypatch, format, small):
    if small:
        monkeypatch.setattr(exporting, "BLOCK_BYTES", 1)
        monkeypatch.setattr(arrays, "_CHUNK_BYTES", 8)
        monkeypatch.setattr(to_zarr, "_CHUNKS_A_SHARD", 3)
    export(mixed, tmp_path / "out", format=format, compress=small and format != "npy")
    expected = {
        "ids": ["0", "1", "2", "3"],
        "captions": ["a", "b", "c", "a"],
        "captions_offsets": [0, 2, 2, 3, 4],
        "f/values": [[0] * 3, [1] * 3, [2] * 3, [0] * 3],
        "f/mask": [False, True, True, False],
        "f/status": ["no_audio", "ok", "ok", "damaged"],
        "g/values": [[2, 2], [3, 3], [3, 3]],
        "g/values_offsets": [0, 0, 0, 1, 3],
        "t/values": ["", "é1", "é2", "é3"],
        "c/values": [[97], [98], [99], [97]],
    }
    assert {name: read_tree(tmp_path / "out", format, name) for name in expected} == expected


@pytest.mark.parametrize("block_bytes", [1, 2**20])
def test_parquet_has_a_row_for_each_item(mixed, tmp_path, monkeypatch, block_bytes):
    monkeypatch.setattr(exporting, "BLOCK_BYTES", block_bytes)
    export(mixed, tmp_path / "out.parquet", damaged=True, compress=True)
    table = pq.read_table(tmp_path / "out.parquet").to_pydict()
    assert table["f"] == [None, [1] * 3, [2] * 3, [3] * 3]
    assert table["g"] == [None, [], [[2, 2]], [[3, 3], [3, 3]]]
    assert table["c"] == [[[97], [98]], [], [[99]], [[97]]]
    assert (table["t"][1], json.loads(table["t/details"][1])["language"]) == ("é1", "fr")


def test_an_export_that_would_be_wrong_or_would_overwrite_leaves_nothing(tmp_path):
    store, out = Store.at(tmp_path / "store"), tmp_path / "out/a.h5"
    store.create(), store.remember_backend("hdf5"), fill(store), bind(store, 7, f=spec_of())
    with pytest.raises(InputError, match="--partial"):
        export(store.root, out)
    assert export(store.root, out, partial=True).features["f"].masked == 1
    with pytest.raises(InputError, match="already exists"):
        export(store.root, out, partial=True)
    flip_value(store, 4)
    with pytest.raises(StoreError, match="damaged"):
        export(store.root, out.with_suffix(".zarr"), partial=True)
    assert list(out.parent.iterdir()) == [out]


@pytest.mark.parametrize("format", exporting.FORMATS)
def test_an_export_that_outgrows_the_disk_fails_cleanly(mixed, tmp_path, format):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (500, limits[1]))
    try:
        with pytest.raises(FeatcacheError, match="too large"):
            export(mixed, tmp_path / "out", format=format)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert not list(tmp_path.iterdir())


def test_an_export_holds_one_block_in_memory(tmp_path, monkeypatch):
    store = Store.at(tmp_path / "store")
    store.create()
    commit(
        store, spec_of(), [Row(key(n), OK, {"values": np.ones(5000)}) for n in range(200)], "hdf5"
    )
    bind(store, 200, f=spec_of())
    monkeypatch.setattr(exporting, "BLOCK_BYTES", 2**17)
    tracemalloc.start()
    size = export(store.root, tmp_path / "out.h5").size_bytes
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < size / 8


def save(folder, **values):
    for name, value in values.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        np.save(folder / f"{name}.npy", value)
    return folder


def stored(store, feature="old"):
    data = featcache.open(store)
    return {each: data[feature][each].tolist() for each in data.ids if each in data[feature]}


def test_a_folder_becomes_a_dataset_that_shows_in_status_and_loads(tmp_path, store):
    square = np.arange(4.0).reshape(2, 2)
    values = {"a": np.asfortranarray(square), "sub/é.1": square[:1].astype(">f4")}
    folder = save(tmp_path / "i3d", **values)
    (folder / "._a.npy").write_bytes(b"\0\5\26\7")
    report = cli_json("import", folder, "--store", store, "--feature", "old")
    assert (report["imported"], report["value"]) == (2, "float64 [n, 2]")
    assert stored(store) == {name: value.tolist() for name, value in values.items()}
    assert store_status(store).datasets["i3d"].features["old"].outcomes == {"ok": 2}
    (batch,) = featcache.open(store).loader("old")
    assert batch["old_mask"].tolist() == [[True, True], [True, False]]
    assert import_features(folder, store, "old").cached == 2
    import_features(save(folder, a=square + 1, b=square), store, "old")
    assert stored(store)["a"] == (square + 1).tolist() and len(stored(store)) == 3


def test_arrays_join_a_manifests_items_and_captions(tmp_path, store):
    manifest = tmp_path / "list.csv"
    manifest.write_text("id,caption\na.mp4,one\na.mp4,two\nb.mp4,one\nc.mp4,six\n")
    report = import_features(
        save(tmp_path / "v", a=[1], b=[2], z=[9]), store, "old", manifest=manifest
    )
    assert (report.lacking, report.unmatched) == (1, 1)
    assert stored(store) == {"a.mp4": [1], "b.mp4": [2]}
    assert featcache.open(store)["old"].status("c.mp4") == "no_value"
    import_features(save(tmp_path / "t", a=[[1], [2]], b=[3]), store, "text", per_caption=True)
    assert stored(store, "text") == {"a.mp4": [[1], [2]], "b.mp4": [[3]]}
    with pytest.raises(InputError, match="has 2 captions"):
        import_features(tmp_path / "v", store, "text", per_caption=True)
    with pytest.raises(InputError, match="named like 'x'"):
        import_features(save(tmp_path / "w", x=[1]), store, "other")


def test_values_of_captions_come_back_from_an_export_to_their_own_captions(tmp_path, store):
    (manifest := tmp_path / "list.csv").write_text("id,caption\na,one\na,one\nb,\nc,six\n")
    own = {"manifest": manifest, "per_caption": True}
    with pytest.raises(InputError, match="different rows for a caption that is repeated"):
        import_features(save(tmp_path / "t", a=[[1], [2]], c=[[3]]), store, "text", **own)
    import_features(save(tmp_path / "t", a=[[1], [1]], c=[[3]]), store, "text", **own)
    export(store, tmp_path / "all.h5")

    import_features(tmp_path / "all.h5", store, "back", key="text", per_caption=True)

    data = featcache.open(store)
    assert [data["back"][item].tolist() for item in "ac"] == [[[1], [1]], [[3]]]


def test_a_small_zarr_export_is_small(tmp_path, store):
    import_features(save(tmp_path / "v", a=[1], b=[2]), store, "old")
    export(store, tmp_path / "all.zarr")
    assert sum(file.stat().st_size for file in tmp_path.glob("all.zarr/**/c.*")) < 1000


def test_an_edited_file_loses_its_imported_value_and_a_teachers_name_is_kept(tmp_path):
    store = Store.at(tmp_path / "store")
    store.create(), store.remember_backend("hdf5"), fill(store, 1)
    folder = save(tmp_path / "v", **{"0": [1], "1": [2]})
    with pytest.raises(InputError, match="already names"):
        import_features(folder, store.root, "f")
    import_features(folder, store.root, "old")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("tests.stores.key", lambda n: key(n or "edited"))
        bind(store, 2, f=spec_of())
    assert stored(store.root) == {"1": [2]}


@pytest.mark.parametrize(
    ("content", "options"),
    [
        ({"a": [1, 2], "b": [3, 4]}, {}),
        ({"a/x": [1, 2], "b/x": [3, 4]}, {}),
        ({"a/x": [1, 2], "a/y": [0], "b/x": [3, 4], "b/y": [0]}, {"key": "x"}),
        ({"x/a": [1, 2], "x/b": [3, 4], "y/a": [0], "y/b": [0]}, {"key": "x"}),
        ({"ids": ["b", "a"], "x": [[3, 4], [1, 2]]}, {}),
        (
            {"v": np.array([b"a", b"b"]), "x": [[1, 2], [3, 4]], "y": [0, 0]},
            {"ids": "v", "key": "x"},
        ),
    ],
)
def test_the_usual_layouts_of_an_hdf5_file(tmp_path, store, content, options):
    with h5py.File(tmp_path / "f.h5", "w") as file:
        file.update(content)
        file["link"] = h5py.ExternalLink("other.h5", "/")
    import_features(tmp_path / "f.h5", store, "old", backend="hdf5", **options)
    assert stored(store) == {"a": [1, 2], "b": [3, 4]}


def test_an_export_imports_again_without_its_masked_rows(mixed, tmp_path, store):
    export(mixed, tmp_path / "out.h5")
    with pytest.raises(InputError, match="--key"):
        import_features(tmp_path / "out.h5", store, "old")
    import_features(tmp_path / "out.h5", store, "old", key="g")
    import_features(tmp_path / "out.h5", store, "f", key="f/values")
    assert stored(store) == {"1": [], "2": [[2, 2]], "3": [[3, 3], [3, 3]]}
    assert stored(store, "f") == {"1": [1] * 3, "2": [2] * 3}


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        (np.array([{"a": 1}]), "pickled"),
        (np.array(["text"]), "only numbers"),
        (np.array([[np.nan, 0]]), "NaN"),
        (np.ones((1, 3)), "first axis"),
        (np.ones((1, 2), int), "int64"),
        (b"", "Cannot read"),
        (b"PK\3\4" + bytes(200), "Cannot read"),
        (slice(-3), "Cannot read"),
    ],
)
def test_a_bad_array_is_named_before_anything_is_written(tmp_path, store, bad, message):
    folder = save(tmp_path / "v", a=np.ones((1, 2)))
    if isinstance(bad, np.ndarray):
        save(folder, b=bad)
    else:
        (folder / "b.npy").write_bytes(
            (folder / "a.npy").read_bytes()[bad] if isinstance(bad, slice) else bad
        )
    with pytest.raises(InputError, match=f"'b'.*{message}|{message}.*'b'"):
        import_features(folder, store, "old")
    assert not store.exists()
