"""The papers' recipes, and what `plan` says of them."""

import json
import os
import shutil
import sys
from collections import Counter

import pytest

import featcache
from featcache import InputError
from featcache.extraction.recipe_files import BUILT_IN, read_recipe
from featcache.media.decode import decode
from featcache.media.process import DecoderProcess
from featcache.methods import METHODS
from tests.making import cli, noise, write_video


@pytest.fixture
def manifest(tmp_path):
    for seed, name in enumerate("ab"):
        write_video(tmp_path / f"{name}.mp4", seed=seed, sound=noise(3, seed=seed))
    (tmp_path / "m.csv").write_text("id,caption\na,one\nb,two\n")
    return tmp_path / "m.csv"


@pytest.fixture
def small(tiny, tiny_clip, tmp_path):
    """From a recipe's name to the settings that give it small models."""
    (tmp_path / "said.json").write_text(json.dumps([{"key": "a.mp4", "text": "hello there"}]))
    every = {
        "clip.model": tiny_clip,
        "ast.model": tiny("ast"),
        "clap.model": tiny("clap"),
        "whisper.transcripts": tmp_path / "said.json",
        "imagebind_video.model": tiny("imagebind"),
        "qwen_caption.model": tiny("qwen"),
        "translate.model": tiny("translator"),
    }
    return lambda name: {k: v for k, v in every.items() if k.split(".")[0] in read_recipe(name)}


def test_every_method_has_a_recipe():
    assert set(BUILT_IN) == {"zero-shot", "covr-r", *METHODS}


@pytest.mark.parametrize("name", BUILT_IN)
def test_a_copy_of_a_recipe_plans_the_same_features(name, manifest, store, small, tmp_path):
    copy = shutil.copy(BUILT_IN[name], tmp_path / "mine.yaml")
    plans = [featcache.plan(manifest, store, recipe=r, settings=small(name)) for r in (name, copy)]
    ours, theirs = ({n: feature.key for n, feature in plan.features.items()} for plan in plans)
    assert ours == theirs
    assert {feature.partition(".")[0] for feature in ours} == set(read_recipe(name))


def test_a_recipe_opens_each_file_once(manifest, store, small, monkeypatch):
    opened = Counter()

    def count(event, arguments):
        if event == "open" and str(arguments[0]).startswith(str(manifest.parent)) and decoding:
            opened[os.path.basename(arguments[0])] += str(arguments[0]).endswith(".mp4")

    def here(self, request):
        decoding.append(request)
        return decode(request)

    decoding = []
    sys.addaudithook(count)
    monkeypatch.setattr(DecoderProcess, "decode", here)
    summary = featcache.extract(manifest, store, recipe="save", settings=small("save"))
    assert (len(decoding), +opened) == (2, {"a.mp4": 1, "b.mp4": 1})
    decoding.clear()
    computed = {name: counts.computed for name, counts in summary.features.items()}
    assert computed == dict.fromkeys(read_recipe("save"), 2) | {"whisper": 1, "clip_speech": 1}


def test_features_chooses_part_of_a_recipe_with_what_that_reads(manifest, store, small):
    whole = featcache.plan(manifest, store, recipe="save", settings=small("save"))
    settings = {k: v for k, v in small("save").items() if k.startswith(("clip", "whisper"))}
    part = featcache.plan(manifest, store, "clip,clip_speech", recipe="save", settings=settings)
    assert {name: feature.key for name, feature in part.features.items()} == {
        name: whole.features[name].key for name in ("clip", "whisper", "clip_speech")
    }
    with pytest.raises(InputError, match="Unknown feature of the recipe save 'clap'"):
        featcache.plan(manifest, store, "clap", recipe="save")


def test_plan_draws_the_dag_with_its_stages(manifest, store, small):
    settings = small("save") | {"whisper.model": "base"}
    del settings["whisper.transcripts"]
    options = [part for name, value in settings.items() for part in ("--set", f"{name}={value}")]
    lines = cli("plan", manifest, "--store", store, "--recipe", "save", *options).stdout
    assert (
        "frames\n"
        "├─ clip  [stage 1]\n"
        "└─ imagebind_video  [stage 1]\n"
        "captions\n"
        "└─ clip_text  [stage 2]\n"
        "sound\n"
        "├─ ast  [stage 1]\n"
        "├─ whisper  [stage 1]\n"
        "│  └─ clip_speech  [stage 2]\n"
        "└─ imagebind_audio  [stage 1]\n"
    ) in lines
    assert "Stage 2: clip_text + clip_speech, in up to" in lines
    assert "non-commercial" in lines


def test_plan_warns_before_a_recipe_outgrows_the_disk(manifest, store, small, monkeypatch):
    def planned(free):
        usage = shutil._ntuple_diskusage(10**12, 0, free)
        monkeypatch.setattr(shutil, "disk_usage", lambda path: usage)
        return featcache.plan(manifest, store, recipe="avigate", settings=small("avigate"))

    assert planned(10**9).notes == []
    assert planned(10**9).features["ast"].estimated_bytes == pytest.approx(2 * 1213 * 64, 0.01)
    assert "The largest feature is ast" in planned(10**5).notes[0]
