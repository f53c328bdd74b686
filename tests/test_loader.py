"""`data.loader`."""

import pickle
import shutil

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.utils.data import DataLoader

import featcache
from featcache import InputError
from featcache.features.batches import BatchReader, Examples
from featcache.features.columns import Column
from tests.making import write_video

FEATURES = ["clip", "clip/tokens", "ast", "whisper", "imagebind_video"]


@pytest.fixture(scope="module")
def data(training_store):
    return featcache.open(training_store)


def ids_of(batches):
    return [item_id for batch in batches for item_id in batch["id"]]


@given(st.integers(1, 20), st.integers(0, 99), st.integers(0, 3))
def test_an_epoch_holds_each_item_once_with_its_own_values(data, batch_size, seed, prefetch):
    loader = data.loader(FEATURES, batch_size, shuffle=True, seed=seed, prefetch=prefetch)
    batches = list(loader)
    assert (sorted(ids_of(batches)), len(batches)) == (sorted(data.ids), len(loader))
    for batch in batches:
        for row, item in enumerate(batch["id"]):
            for name, field in (("clip", "values"), ("clip/tokens", "tokens")):
                values, real = batch[name][row], batch[f"{name}_mask"][row]
                assert np.array_equal(values[real], data["clip"].fields(item)[field])
                assert not values[~real].any()
            has_sound = bool(batch["ast_mask"][row])
            assert has_sound == (item in data["ast"])
            assert (batch["ast"][row].numpy() == (data["ast"][item] if has_sound else 0)).all()
            assert batch["whisper"][row] == (
                data["whisper"][item] if data["whisper"].status(item) == "ok" else None
            )


def test_each_epoch_has_a_new_order_that_the_seed_repeats(data):
    one, other = (data.loader("clip", 4, shuffle=True) for _ in range(2))
    first, second = ids_of(one), ids_of(one)
    assert data.ids != first != second
    other.epoch = 1
    assert ids_of(other) == second
    assert ids_of(data.loader("clip", 5, drop_last=True)) == data.ids[:15]


def test_a_feature_of_captions_gives_an_example_for_each(data):
    (batch,) = data.loader(["clip_text", "translate.bn", "imagebind_video"], split="test")
    assert batch["id"] == np.repeat(data.ids[:4], 3).tolist()
    assert batch["translate.bn"][3] == "A BEE"
    assert np.array_equal(batch["clip_text"][3:6], data["clip_text"]["bee"])
    assert np.array_equal(batch["imagebind_video"][5], data["imagebind_video"]["bee"])


def test_dataloader_workers_share_out_each_epoch(data):
    loader = pickle.loads(pickle.dumps(data.loader(["clip", "ast"], 3, shuffle=True)))
    workers = DataLoader(loader, batch_size=None, num_workers=2)
    first, second = ids_of(workers), ids_of(workers)
    assert sorted(first) == sorted(second) == sorted(data.ids)
    assert first != second


def test_rows_held_on_the_device_equal_those_that_are_read(data):
    columns = {name: Column(data[name]) for name in ("clip", "ast", "clip_text")}
    held, plain = (BatchReader(columns, torch.device("cpu")) for _ in range(2))
    held.hold(Examples(np.arange(2, 12), np.arange(6, 36)))
    assert held._held.keys() == columns.keys()
    examples = Examples(np.array([3, 9, 3]), np.array([10, 27, 9]))
    for name, tensor in plain.read(examples).items():
        assert torch.equal(held.read(examples)[name], tensor)


def test_failed_items_are_left_out_and_counted(extract, clips, store):
    whole = write_video(clips / "cut.mkv", frames=200).read_bytes()
    (clips / "cut.mkv").write_bytes(whole[: len(whole) // 2])
    (clips / "empty.mp4").touch()
    extract(clips)
    loader = featcache.open(store).loader("clip")
    assert (len(ids_of(loader)), loader.left_out) == (3, {"damaged": 1, "unreadable": 1})
    assert "cut.mkv" in ids_of(featcache.open(store).loader("clip", damaged=True))
    shutil.rmtree(next(store.glob("features/clip-*/log")))
    with pytest.raises(InputError, match="5 values of clip are not computed"):
        featcache.open(store).loader("clip")


@pytest.mark.parametrize(
    ("features", "options", "message"),
    [
        ("clip/token", {}, "Did you mean 'tokens'"),
        ("clip", {"split": "val"}, "Unknown split"),
        ("clip", {"batch_size": 0}, "batch_size"),
    ],
)
def test_a_mistake_is_named(data, features, options, message):
    with pytest.raises(InputError, match=message):
        data.loader(features, **options)
