"""Search and evaluation."""

import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import featcache
from featcache import InputError
from featcache.eval import retrieval
from featcache.eval.zero_shot import evaluate_zero_shot
from featcache.features.values import Segment, Transcript
from featcache.media import read_frames
from featcache.search import search
from featcache.search.words import match_words
from tests.conftest import DEMO
from tests.making import save_clip_model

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


def test_ranks_on_a_worked_example_with_a_tie_and_two_captions():
    scores = np.array([[3, 1, 2], [1, 4, 0], [2, 2, 1], [0, 5, 6]], np.float32)
    texts, videos = retrieval.retrieval_ranks(scores, np.eye(3, dtype="f4"), np.array([0, 0, 1, 2]))
    assert (texts.tolist(), videos.tolist()) == ([1, 2, 2, 1], [1, 3, 1])
    assert retrieval.rank_metrics(texts) == {
        "R@1": 50,
        "R@5": 100,
        "R@10": 100,
        "MdR": 1.5,
        "MnR": 1.5,
    }


@given(st.integers(0, 10**6), st.integers(1, 40))
def test_ranks_in_blocks_equal_a_direct_count(seed, at_once):
    random = np.random.default_rng(seed)
    texts, videos = (random.integers(-1, 2, (n, 4)).astype("f4") for n in (15, 6))
    owners, scores = random.integers(0, 6, 15), texts @ videos.T
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(retrieval, "_SCORES_AT_ONCE", at_once)
        by_text, by_video = retrieval.retrieval_ranks(texts, videos, owners)
    assert by_text.tolist() == [
        (row >= row[own]).sum() for row, own in zip(scores, owners, strict=True)
    ]
    assert by_video.tolist() == [
        1 + (scores[owners != v, v] >= scores[owners == v, v].max()).sum()
        for v in np.unique(owners)
    ]


def test_zero_shot_runs_from_the_cache_alone_and_says_what_it_left_out(demo_store, store, tmp_path):
    shutil.copytree(demo_store, store)
    media = shutil.copytree(DEMO, tmp_path / "media")
    rows = "".join(f"{name},{caption},test\n" for name, caption in CAPTIONS.items())
    (media / "m.csv").write_text(
        f"id,caption,split\n{rows}gone,a ghost,test\ntears_of_steel,a,train\n"
    )
    featcache.extract(media / "m.csv", store, recipe="zero-shot")
    shutil.rmtree(media)
    data = featcache.open(store, "m")
    result = evaluate_zero_shot(data)
    assert (result.t2v["R@1"], result.v2t["R@1"]) == (100, 100)
    assert (result.split, result.gallery, result.queries, result.left_out) == (
        "test",
        4,
        4,
        {"missing": 1},
    )
    assert evaluate_zero_shot(data, "all").gallery == 5
    with pytest.raises(InputError, match="Unknown split"):
        evaluate_zero_shot(data, "val")
    with pytest.raises(InputError, match="no captions"):
        evaluate_zero_shot(featcache.open(store, "demo_clips"))


def test_zero_shot_refuses_frames_and_captions_from_different_models(
    extract, clips, store, tmp_path
):
    (clips / "m.csv").write_text("id,caption\na,one\nb,two\n")
    extract(clips / "m.csv", "clip,clip_text")
    assert evaluate_zero_shot(featcache.open(store)).split == "all"
    extract(clips / "m.csv", settings={"clip.model": save_clip_model(tmp_path / "other", seed=1)})
    with pytest.raises(InputError, match="different models"):
        evaluate_zero_shot(featcache.open(store))
