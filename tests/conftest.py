import functools
import importlib
import json
import os
import shutil
import signal
from pathlib import Path

import pytest
from huggingface_hub import try_to_load_from_cache
from hypothesis import settings

import featcache
from tests.cached import make_training_store
from tests.making import save_clip_model, write_video

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")
os.environ["PREFECT_API_URL"] = ""  # never the developer's own server
signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts with it ignored

DEMO = Path(featcache.__file__).with_name("demo_clips")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    """With FEATCACHE_NO_SKIPS set, only missing hardware or weights excuse a test."""
    report = yield
    excused = any(map(item.get_closest_marker, ("cuda", "hardware", "real_weights")))
    if report.skipped and os.environ.get("FEATCACHE_NO_SKIPS") and not excused:
        report.outcome, report.longrepr = "failed", f"Skipped, which CI forbids: {report.longrepr}"
    return report


@pytest.fixture(scope="session")
def test_data():
    if not os.environ.get("FEATCACHE_TEST_DATA"):
        pytest.skip("FEATCACHE_TEST_DATA is not set")
    return Path(os.environ["FEATCACHE_TEST_DATA"]).resolve()


@pytest.fixture(scope="session")
def reference():
    """Values worked out from the papers' released code."""
    copy = Path(__file__).with_name("reference-values.json")
    return json.loads(Path(os.environ.get("FEATCACHE_REFERENCE_VALUES") or copy).read_bytes())


@pytest.fixture(scope="session")
def ffmpeg_program():
    if not shutil.which("ffmpeg"):
        pytest.skip("the ffmpeg program is not installed")


@pytest.fixture(scope="session")
def real_weights():
    """From a hub id to itself, if it is already downloaded; else the test is skipped."""

    def present(name):
        if not isinstance(try_to_load_from_cache(name, "config.json"), str):
            pytest.skip(f"{name} is not downloaded")
        return name

    return present


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """From a family's name to a small checkpoint of it, with random weights."""

    @functools.cache
    def checkpoint(family):
        module = importlib.import_module(
            f"tests.models.{'audio' if family in ('ast', 'clap') else family}"
        )
        return str(getattr(module, f"save_{family}")(tmp_path_factory.mktemp(family)))

    return checkpoint


@pytest.fixture(scope="session")
def tiny_clip(tmp_path_factory):
    """A CLIP with random weights: it proves plumbing, not quality."""
    return save_clip_model(tmp_path_factory.mktemp("tiny-clip"))


@pytest.fixture
def clips(tmp_path):
    folder = tmp_path / "clips"
    for seed, name in enumerate(["a.mp4", "b.mp4", "sub/c.mkv"]):
        write_video(folder / name, seed=seed)
    return folder


@pytest.fixture
def store(tmp_path):
    return tmp_path / "store"


@pytest.fixture
def extract(store, tiny_clip):
    """`featcache.extract` into `store`, by default of `clip` with the tiny model."""

    def run(source, features="clip", settings=None, call=featcache.extract, **options):
        tiny = {"clip.model": tiny_clip} if "clip" in features.split(",") else {}
        return call(source, store, features, settings=tiny | (settings or {}), **options)

    return run


@pytest.fixture(scope="session")
def training_store(tmp_path_factory, tiny, tiny_clip):
    """Copy it before changing it."""
    return make_training_store(tmp_path_factory.mktemp("training"), tiny, tiny_clip)


@pytest.fixture(scope="session")
def demo_store(tmp_path_factory):
    """The demo clips under real CLIP and real Whisper base. Copy it before changing it."""
    folder = tmp_path_factory.mktemp("demo") / "store"
    featcache.extract(DEMO, folder, "clip,whisper,clip_speech", settings={"whisper.model": "base"})
    return folder
