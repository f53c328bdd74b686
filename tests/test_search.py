"""Search. The demo store has real weights, and the others random ones."""

import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import featcache
from featcache import InputError
from featcache.eval.model_scorer import ModelScorer
from featcache.features.pooling import PooledRows, pooled_vectors
from featcache.features.values import Segment, Transcript, unit_length
from featcache.media import read_frames
from featcache.methods.feed import Feed
from featcache.methods.runs import Run
from featcache.search import search
from featcache.search.encoders import text_vector
from featcache.search.ranking import best_positions
from featcache.search.words import match_words
from featcache.train import train
from tests.conftest import DEMO
from tests.making import cli_json, noise, write_audio

# Model-labelled.
CAPTIONS = {
    "big_buck_bunny_small": "a cartoon of a meadow with a stream and trees",
    "flower": "a red flower opening",
    "friday": "a black and white film of people in an office",
    "nasa_13013": "a space telescope in a clean room",
}


@pytest.mark.parametrize(("name", "query"), CAPTIONS.items())
def test_a_description_finds_its_clip(demo_store, name, query):
    hits = search(query, demo_store)
    assert hits[0].id.startswith(name)
    assert [hit.score for hit in hits] == sorted((hit.score for hit in hits), reverse=True)


def test_a_picture_match_is_timed_at_a_sampled_frame(demo_store):
    (hit,) = search("a red flower in full bloom", demo_store, top=1)
    assert (hit.matched, hit.text, hit.path) == ("clip", None, str(DEMO / "flower.webm"))
    assert np.abs(read_frames(hit.path).times_seconds - hit.time_seconds).min() < 0.006


@pytest.mark.parametrize("features", [(), ["whisper"], ["clip_speech"]])
def test_words_find_the_moment_they_are_spoken(demo_store, features):
    hit = search("somebody must have stolen the crown jewels", demo_store, features=features)[0]
    assert (hit.id, "jewels" in hit.text, 3 < hit.time_seconds < 5.5) == ("friday.mp4", True, True)


@pytest.mark.parametrize(
    ("query", "options", "message"),
    [
        (" ", {}, "empty"),
        ("dog " * 80, {}, "80 tokens"),
        ("a", {"features": ["ast"]}, "Unknown search"),
    ],
)
def test_a_bad_query_is_refused(demo_store, query, options, message):
    with pytest.raises(InputError, match=message):
        search(query, demo_store, **options)


@pytest.mark.parametrize(
    ("said", "query"),
    [
        ("The DOGS don't bark.", "dog dont"),
        ("मैं किताब पढ़ता हूँ", "किताब"),
        ("今日は天気がいい", "天気"),
    ],
)
def test_words_match_in_any_script(said, query):
    other = Segment(0, 1, "कि nothing 天")
    transcripts = [Transcript("", "", (other, Segment(4, 5, said))), Transcript("", "", (other,))]
    assert match_words(query, transcripts) == [(1.0, Segment(4, 5, said)), (0.0, other)]


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (None, {}, "query is empty"),
        (None, {"edit": "red"}, "needs --like"),
        ("a", {"like": DEMO / "flower.webm"}, "use --edit"),
        (None, {"like": DEMO / "flower.webm", "edit": " "}, "edit is empty"),
        (None, {"like": DEMO / "nothing.mp4"}, "no file"),
        (None, {"like": DEMO / "CREDITS.md"}, "cannot be compared by clip"),
        ("a", {"run": DEMO}, "not the folder of a training run"),
    ],
)
def test_a_bad_combination_is_refused(demo_store, text, options, message):
    with pytest.raises(InputError, match=message):
        search(text, demo_store, **options)


def test_the_scores_are_those_of_the_frames_though_a_search_does_not_read_them(demo_store, store):
    data = featcache.open(shutil.copytree(demo_store, store))
    vector = text_vector(data["clip"].spec, "a red flower")
    expected = dict(zip(data.ids, pooled_vectors(data["clip"], np.arange(5)) @ vector, strict=True))
    hits = search("a red flower", data, features="clip")
    assert {hit.id: hit.score for hit in hits} == pytest.approx(expected, abs=1e-4)
    for segment in data["clip"].rows.segments:
        frames = segment.path.parents[1] / segment.layout["values"]["file"]
        frames.write_bytes(bytes(frames.stat().st_size))
    assert PooledRows(featcache.open(store)["clip"]).cosines(vector) == pytest.approx(
        [*expected.values()], 1e-5
    )


@given(st.lists(st.sampled_from([-np.inf, -1, 0, 1, 2]), min_size=1), st.integers(1, 9))
def test_the_best_positions_are_those_of_a_full_stable_sort(scores, top):
    expected = sorted((n for n, s in enumerate(scores) if s > -np.inf), key=lambda n: -scores[n])
    assert best_positions(np.array(scores, "f4"), top).tolist() == expected[:top]


def test_an_image_finds_its_clip_and_its_moment_however_it_was_saved(demo_store, tmp_path):
    frames = read_frames(DEMO / "nasa_13013.mp4")
    image, turned = Image.fromarray(frames.pixels[7]), Image.Exif()
    turned[0x0112] = 6
    image.convert("RGBA").save(tmp_path / "a.png")
    image.rotate(90, expand=True).save(tmp_path / "b.JPG", exif=turned, quality=95)
    for name in ("a.png", "b.JPG"):
        hit = search(None, demo_store, like=tmp_path / name)[0]
        assert (hit.id, hit.time_seconds) == ("nasa_13013.mp4", round(frames.times_seconds[7], 2))


def test_a_clip_and_an_edit_are_summed_and_the_clip_does_not_find_itself(demo_store):
    options = ["--like", DEMO / "friday.mp4", "--store", demo_store]
    hits = cli_json("search", *options, "--edit", "a red flower opening")
    clip = featcache.open(demo_store)["clip"]
    vectors = dict(
        zip(featcache.open(demo_store).ids, pooled_vectors(clip, np.arange(5)), strict=True)
    )
    query = unit_length(vectors.pop("friday.mp4") + text_vector(clip.spec, "a red flower opening"))
    expected = {item: vector @ query for item, vector in vectors.items()}
    assert {hit["id"]: hit["score"] for hit in hits} == pytest.approx(expected, abs=3e-3)
    assert "sum of the example's and the edit's clip vectors" in hits[0]["how"]
    assert search(None, demo_store, like=DEMO / "friday.mp4").how is None


def test_values_that_are_not_computed_yet_are_counted(demo_store, store):
    shutil.rmtree(next(shutil.copytree(demo_store, store).glob("features/clip-*/log")))
    assert search("crown jewels", store).how.endswith("not computed yet: 5 of clip.")


def test_a_text_query_loads_no_decoder_and_no_picture_tower(demo_store):
    program = (
        "import sys; from featcache.backbones import clip; from featcache.search import search;"
        "clip.VisionTransformer = None; search('a flower', sys.argv[1]); print(*sys.modules)"
    )
    done = subprocess.run(
        [sys.executable, "-c", program, demo_store], capture_output=True, check=True
    )
    assert {"av", "open_clip", "transformers"}.isdisjoint(done.stdout.decode().split())


def test_sound_is_searched_by_text_and_by_example(training_store, tmp_path):
    data = featcache.open(training_store)
    hits = search("a cat", data, features="clap", top=99)
    expected = {
        i: data["clap"][i] @ data["clap_text"]["cat"][0].astype("f4")
        for i in data.ids
        if i in data["clap"]
    }
    assert {hit.id: hit.score for hit in hits} == pytest.approx(expected, abs=3e-3)
    example = write_audio(tmp_path / "fox.m4a", noise(2, seed=5), "aac")
    hit = search(None, data, like=example)[0]
    assert (hit.id, hit.matched, hit.time_seconds) == ("fox", "clap", None)
    together = search("LOOK at the JAY’s", data, features=["clip", "clap", "whisper"], top=99)  # noqa: RUF001
    assert (together[0].id, together[0].matched, len(together)) == ("jay", "whisper", 16)


def test_descriptions_are_searched_by_their_words_and_by_reasoning(clips, store, tiny):
    settings = {"model": tiny("qwen"), "max_new_tokens": 24, "max_pixels": 2**15}
    settings = {"qwen_caption": settings, "covr_query.max_trace_tokens": 6}
    featcache.extract(clips, store, recipe="covr-r", settings=settings)
    described = featcache.open(store)["qwen_caption"]
    hit = search(described["b.mp4"], store)[0]
    assert (hit.id, hit.matched, hit.text) == ("b.mp4", "qwen_caption", described["b.mp4"])
    hits = search(None, store, like=clips / "a.mp4", edit="make it red")
    assert ({hit.id for hit in hits}, hits.how) == ({"b.mp4", "sub/c.mkv"}, None)
    assert hits.trace and hits.description


@pytest.mark.parametrize("variant", ["save", "clip4clip text_blocks=1", "eaglenet", "indic-clap"])
def test_a_run_scores_a_query_as_it_scores_that_caption(
    variant, training_store, tmp_path, tiny, monkeypatch
):
    method, *own = variant.split()
    settings = {"epochs": 2, "batch_size": 8, "rate": 1e-3} | dict(each.split("=") for each in own)
    settings |= {"student": tiny("student")} if method == "indic-clap" else {}
    result = train(method, training_store, tmp_path, settings=settings)
    data = featcache.open(training_store, snapshot=result.snapshot)
    model, cpu = Run.at(tmp_path).model(data), torch.device("cpu")
    scorer = ModelScorer(model, Feed(model, data, cpu), cpu)
    query, role = ("tac a", "hi") if method == "indic-clap" else ("a cat", "text")
    hits = search(query, training_store, run=tmp_path, top=5)
    items = scorer.items(data.items.locate([hit.id for hit in hits]))
    expected = scorer.score(scorer.texts(np.array([6]), role), items)[0]
    assert [hit.score for hit in hits] == pytest.approx(expected, abs=3e-3)
    assert ("re-ranked" in (hits.how or "")) == (method == "eaglenet")
    if method != "eaglenet":  # the gallery is kept
        monkeypatch.setattr(ModelScorer, "items", None)
        assert search(query, training_store, run=tmp_path, top=5) == hits
    with pytest.raises(InputError, match="tokens"):
        search("cat " * 40, training_store, run=tmp_path)
