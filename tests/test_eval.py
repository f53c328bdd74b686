"""Metrics, and zero-shot evaluation."""

import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import featcache
from featcache import InputError
from featcache.eval import evaluate
from featcache.eval.multilingual import fidelity, modality_gap
from featcache.eval.retrieval import rank_metrics, recall_intervals, retrieval_ranks
from featcache.features.values import unit_length
from tests.conftest import DEMO
from tests.making import save_clip_model
from tests.test_search import CAPTIONS


def ranks_of(scores, owners, **options):
    found = retrieval_ranks(lambda t, v: scores[t, v].copy(), owners, scores.shape[1], **options)
    return [each.tolist() for each in found]


def test_ranks_on_a_worked_example_with_a_tie_and_two_captions():
    scores = np.array([[3, 3, 2], [1, 4, 0], [2, 2, 1], [0, 5, 6]], np.float32)
    owners = np.array([0, 0, 1, 2])
    assert ranks_of(scores, owners, grouped=False) == [[2, 2, 2, 1], [1, 4, 1]]
    assert ranks_of(scores, owners)[1] == [1, 3, 1]
    expected = {"R@1": 25, "R@5": 50, "R@10": 75, "SumR": 150, "MdR": 7.5, "MnR": 9}
    assert rank_metrics(np.array([1, 5, 10, 20])) == expected


@pytest.mark.parametrize("value", [0.3, np.nan])
def test_a_collapsed_or_broken_model_ranks_last(value):
    assert ranks_of(np.full((4, 4), value, "f4"), np.arange(4)) == [[4] * 4] * 2


@given(st.integers(0, 10**6), st.integers(1, 20), st.integers(1, 30), st.booleans())
def test_ranks_in_blocks_equal_a_direct_count(seed, texts, items, grouped):
    random = np.random.default_rng(seed)
    scores, owners = (
        random.integers(0, 9, (30, 20)).astype("f4"),
        np.sort(random.integers(0, 20, 30)),
    )
    by_text, by_item = ranks_of(scores, owners, at_once=(texts, items), grouped=grouped)
    assert by_text == [(row >= row[own]).sum() for row, own in zip(scores, owners, strict=True)]
    ahead = [
        owners[(owners != v) & (scores[:, v] >= scores[owners == v, v].max())]
        for v in np.unique(owners)
    ]
    assert by_item == [1 + len(set(each) if grouped else each) for each in ahead]


def test_an_interval_is_as_wide_as_its_number_of_items_makes_it():
    ranks = np.tile([1, 20], 200)
    assert recall_intervals(ranks)["R@1"] == pytest.approx([45.1, 54.9], abs=0.6)
    copied = recall_intervals(np.repeat(ranks, 20), np.repeat(np.arange(400), 20))
    assert copied == recall_intervals(ranks)


def test_a_student_equal_to_its_teacher_has_full_fidelity_and_lies_at_one():
    media, text = unit_length(np.random.default_rng(0).standard_normal((2, 50, 8)))
    assert fidelity(text, text, np.arange(50)) == 100
    assert fidelity(text[[0, 1, 1]], text, np.array([0, 1, 2])) == 66.67
    assert [modality_gap(media, text, each)["position"] for each in (media, text)] == [0, 1]


@pytest.fixture
def media(demo_store, store, tmp_path):
    shutil.copytree(demo_store, store)
    return shutil.copytree(DEMO, tmp_path / "media")


def test_zero_shot_runs_from_the_cache_alone_and_says_what_it_left_out(media, store):
    rows = "".join(f"{name},{caption},test\n" for name, caption in CAPTIONS.items())
    (media / "m.csv").write_text(
        f"id,caption,split\n{rows}gone,a ghost,test\ntears_of_steel,a,train\n"
    )
    featcache.extract(media / "m.csv", store, recipe="zero-shot")
    shutil.rmtree(media)
    result = evaluate("zero-shot", store, name="m")
    assert (result.t2v["R@1"], result.v2t["R@1"], result.rsum) == (100, 100, 600)
    assert (result.split, result.gallery, result.queries) == ("test", 4, 4)
    assert (result.left_out, result.accuracy) == ({"missing": 1}, None)
    assert evaluate("zero-shot", store, name="m", split="all").gallery == 5
    with pytest.raises(InputError, match="Unknown split"):
        evaluate("zero-shot", store, name="m", split="val")
    with pytest.raises(InputError, match="no captions"):
        evaluate("zero-shot", store, name="demo_clips")


def test_class_prompts_classify_and_do_not_retrieve(media, store):
    labels = {"flower": "flower", "friday": "office", "nasa_13013": "telescope"}
    labels["big_buck_bunny_small"] = "office"  # wrong, so that one in four is missed
    (media / "m.csv").write_text("id,label\n" + "".join(f"{i},{x}\n" for i, x in labels.items()))
    featcache.extract(
        media / "m.csv", store, recipe="zero-shot", class_prompt="a video of a {label}"
    )
    result = evaluate("zero-shot", store, name="m")
    assert (result.accuracy, result.classes, result.t2v) == (75, 3, {})


def test_zero_shot_refuses_frames_and_captions_from_different_models(
    extract, clips, store, tmp_path
):
    (clips / "m.csv").write_text("id,caption\na,one\nb,two\n")
    extract(clips / "m.csv", "clip,clip_text")
    assert evaluate("zero-shot", store).split == "all"
    extract(clips / "m.csv", settings={"clip.model": save_clip_model(tmp_path / "other", seed=1)})
    with pytest.raises(InputError, match="different models"):
        evaluate("zero-shot", store)


def test_zero_shot_reads_sound_if_it_is_asked_to(training_store):
    assert evaluate("zero-shot", training_store).features == ["clip_text", "clip"]
    result = evaluate("zero-shot", training_store, settings={"features.media": "clap"})
    assert (result.features, result.left_out) == (["clap_text", "clap"], {"no_audio": 1})
    with pytest.raises(InputError, match="trained first"):
        evaluate("save", training_store)
