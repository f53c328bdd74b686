"""One suite for every teacher. All but Whisper have small random weights."""

import json
import shutil

import numpy as np
import pytest
import torch

import featcache
from featcache import StoreError
from featcache.backbones.checkpoints import Resolver
from featcache.extraction.options import ExtractOptions
from featcache.extraction.recipe import Recipe
from featcache.features.store import Store
from featcache.features.values import unit_length
from featcache.teachers import TEACHERS, teacher_of
from featcache.teachers.precision import load_runner
from tests.conftest import DEMO
from tests.making import noise, write_video, write_wav

ITEMS = {
    "speech": ["two men talk in an office", "x"],
    "usual": ["a pattern drifts to the right"],
    "long": ["rain falls and " * 3000],
    "short": ["🎬"],
    "click": [],
    "silent": [],
    "mute": [],
    "empty": [],
}
# Another value for each setting, with any that it must go with.
CHANGES = {
    "precision": {"precision": "fast"},
    "block": {"block": -1},
    "num_frames": {"num_frames": 5, "sampling": {"imagebind_video": "stills"}},
    "sampling": {"sampling": {"clip": "per_second", "imagebind_video": "stills"}},
    "square_pixels": {"square_pixels": False},
    "output": {"output": "tokens"},
    "context_length": {"context_length": 20},
    "padded": {"padded": True, "output": "tokens", "context_length": 20},
    "min_characters": {"min_characters": 5},
    "engine": {"engine": "openai-whisper"},
    "language": {"language": {"whisper": "de", "translate": "bn"}},
    "task": {"task": "translate"},
    "vad": {"vad": False},
    "filterbank": {"filterbank": "whole_track"},
    **{name: {name: 4} for name in ("fps", "max_frames", "top_k", "seed", "num_traces")},
    **{name: {name: 9} for name in ("max_new_tokens", "max_trace_tokens", "max_tokens")},
    **{name: {name: 0.5} for name in ("temperature", "top_p", "trace_temperature")},
    "style": {"style": "keyword"},
    "max_pixels": {"max_pixels": 2**14},
    "states": {"states": False},
    "prompt": {"prompt": {"qwen_caption": "Say more.", "translate": "Put into {language}."}},
    "strategy": {"strategy": "direct"},
    "trace": {"trace": "free"},
    "pooling": {"pooling": "max"},
    "aligned": {"aligned": True},
    "languages": {"languages": "bn"},
    "source_language": {"source_language": "bn"},
    "describes": {"describes": "sound"},
}
# These choose what is run, whose content is the key; or how an endpoint is called.
SOURCES = {"model", "transcripts", "table", "columns", "endpoint"}
WITHOUT_EFFECT = {"key_variable", "concurrency", "retries", "timeout_seconds"}

pytestmark = pytest.mark.parametrize("teacher", TEACHERS)


@pytest.fixture(scope="module")
def settings(tiny, tiny_clip):
    return {
        "clip": {"model": tiny_clip},
        "whisper": {"model": "base"},
        "ast": {"model": tiny("ast")},
        "clap": {"model": tiny("clap")},
        "imagebind_video": {"model": tiny("imagebind")},
        "qwen_caption": {"model": tiny("qwen"), "max_new_tokens": 6, "max_pixels": 2**15},
        "covr_query": {"max_trace_tokens": 6},
        "translate": {"model": tiny("translator"), "languages": "hi"},
    }


@pytest.fixture(scope="module")
def extracted(tmp_path_factory, settings):
    """From some ids to all their features, in a store of their own."""
    media = tmp_path_factory.mktemp("media")
    shutil.copy(DEMO / "friday.mp4", media / "speech.mp4")
    write_video(media / "usual.mp4", sound=noise(3))
    write_video(media / "long.mp4", frames=1250, sound=noise(125))
    write_video(media / "short.mp4", frames=1, sound=noise(0.05))
    write_wav(media / "click.wav", noise(0.001))
    write_video(media / "silent.mp4", seed=1, sound=np.zeros(48000))
    write_video(media / "mute.mp4", seed=2)
    (media / "empty.mp4").touch()

    def run(*ids):
        rows = [{"id": each, "caption": ITEMS[each], "text": f"{each}, but red"} for each in ids]
        manifest, store = media / "items.jsonl", tmp_path_factory.mktemp("store")
        manifest.write_text("\n".join(map(json.dumps, rows)))
        featcache.extract(manifest, store, list(TEACHERS), settings=settings)
        return featcache.open(store)

    return run


@pytest.fixture(scope="module")
def together(extracted):
    return extracted(*ITEMS)


@pytest.fixture(scope="module")
def again(extracted):
    return extracted(*ITEMS)


@pytest.fixture(scope="module")
def alone(extracted):
    return extracted("speech")


def feature_of(data, teacher):
    return data[data.made_by(teacher)[0]]


def rows_of(feature, item):
    rows = feature.fields(item) if item in feature else []
    return rows if isinstance(rows, list) else [rows]


def assert_same(ours, theirs, item):
    assert ours.status(item) == theirs.status(item)
    for one, other in zip(rows_of(ours, item), rows_of(theirs, item), strict=True):
        assert one.keys() == other.keys()
        for name, array in one.items():
            if array.dtype == np.float16:  # equal but for rounding
                assert (unit_length(array) * unit_length(other[name])).sum(-1).min() > 0.9995
            else:
                assert np.array_equal(array, other[name]), name


def test_alone_equals_batched(teacher, together, alone):
    assert "speech" in feature_of(alone, teacher)
    assert_same(feature_of(together, teacher), feature_of(alone, teacher), "speech")


def test_run_equals_rerun(teacher, together, again):
    for item in ITEMS:
        assert_same(feature_of(together, teacher), feature_of(again, teacher), item)


def test_extreme_inputs_give_finite_values_or_an_honest_outcome(teacher, together):
    feature = feature_of(together, teacher)
    for row in (row for item in ITEMS for row in rows_of(feature, item)):
        assert all(np.isfinite(array).all() for array in row.values())
    statuses = {item: feature.status(item) for item in ITEMS}
    reads = teacher_of(feature.spec.closure()[0]).reads
    if reads.captions:
        expected = {item: "ok" if ITEMS[item] else "no_caption" for item in ITEMS}
        if teacher == "translate":  # past the model's length, and never cut
            expected["long"] = "unreadable"
    elif reads.frames:
        expected = dict.fromkeys(ITEMS, "ok") | {"click": "no_video", "empty": "unreadable"}
    else:
        speech = feature.spec.closure()[0].teacher == "whisper"
        expected = dict.fromkeys(ITEMS, "no_speech" if speech else "ok")
        expected |= {"speech": "ok", "mute": "no_audio", "empty": "unreadable"}
        expected |= {} if speech else {"click": "no_audio"}
    assert statuses == expected


def test_the_key_changes_with_each_setting_that_changes_the_values(teacher, settings, together):
    resolver = Resolver(together.store)

    def key(changes):
        own = {n: v.get(teacher) if isinstance(v, dict) else v for n, v in changes.items()}
        own = settings.get(teacher, {}) | {name: v for name, v in own.items() if v is not None}
        given = {"features": tuple(TEACHERS), "settings": settings | {teacher: own}}
        recipe = Recipe(ExtractOptions(source="x", store="x", **given), {})
        return next(s.key for s in recipe.specs(resolver).values() if s.teacher == teacher)

    assert key({}) == feature_of(together, teacher).spec.key
    for name, field in TEACHERS[teacher].settings_type.model_fields.items():
        if name in SOURCES | WITHOUT_EFFECT or (teacher, name) == ("translate", "precision"):
            assert name in TEACHERS[teacher].settings_type.unkeyed or field.default == "exact"
        else:
            companions = {other: value for other, value in CHANGES[name].items() if other != name}
            assert key(CHANGES[name]) != key(companions), name


def test_a_drifted_probe_is_refused(teacher, together, tmp_path):
    spec = feature_of(together, teacher).spec
    store = Store(shutil.copytree(together.store.root, tmp_path / "store"))
    path = store.feature_folder(spec.key) / "probe.json"
    if not spec.weights.digests:  # it runs no network
        assert not path.exists()
        return
    probe = json.loads(path.read_text())
    values = np.array(probe["values"])
    drift = 0.2 * np.abs(values).mean() * np.random.default_rng(0).standard_normal(values.shape)
    probe["values"], probe["made_with"]["torch"] = (values + drift).tolist(), "0.1"
    path.write_text(json.dumps(probe))
    with pytest.raises(StoreError, match=r"no longer gives .* torch was 0\.1"):
        load_runner(store, spec, torch.device("cpu"))
