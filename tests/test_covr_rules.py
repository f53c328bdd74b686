"""CoVR-R's pooling, trace and ranking, on worked examples and its released code's values."""

import json
from typing import get_args

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from featcache.eval import covr
from featcache.features.values import unit_length
from featcache.teachers.covr_pooling import Pooling, class_weights, piece_weights, pool
from featcache.teachers.covr_trace import SLOTS, parse_slots


@pytest.fixture
def case(reference):
    cases = {each["name"]: (each["inputs"], each["outputs"]) for each in reference["cases"]}
    return lambda name: cases[f"covr.{name}"]


@pytest.mark.reference
def test_weighted_pooling(case):
    inputs, outputs = case("weighted_pooling")
    for scheme, expected in outputs.items():
        pooling = {"default": "released", "uniform": "mean"}.get(scheme, scheme)
        pooled = pool(np.array(inputs["hidden"]), inputs["tokens"], pooling)
        assert pooled == pytest.approx(expected["pooled"], abs=1e-6)
        assert unit_length(pooled) == pytest.approx(expected["unit"], abs=1e-6)
        if pooling != "mean":
            assert piece_weights(inputs["tokens"], pooling) == expected["weights"]


@pytest.mark.reference
def test_plain_pooling(case):
    inputs, outputs = case("plain_pooling")
    for pooling, expected in outputs.items():
        assert pool(np.array(inputs["hidden"]), [], pooling) == pytest.approx(expected, abs=1e-6)


@pytest.mark.reference
def test_recall(case, monkeypatch):
    inputs, outputs = case("recall")
    monkeypatch.setattr(covr, "_SCORES_AT_ONCE", 180)
    scores, targets, references = (np.array(inputs[n]) for n in ("scores", "target", "reference"))
    for name, left_out in {
        "reference_excluded": references,
        "reference_kept": -targets - 1,
    }.items():
        ranks = covr.composed_ranks(scores, np.eye(60), targets, left_out, np.arange(60))
        expected = [outputs[name][key] for key in ("R1", "R5", "R10", "R50", "R_mean")]
        assert list(covr.recalls(ranks).values()) == pytest.approx(expected, abs=0.005)


def test_ties_count_against_the_match_and_copies_of_the_reference_do_not_count():
    same, zero = np.ones((4, 2), "f4"), np.array([0])
    assert covr.composed_ranks(same[:1], same, zero, np.array([9]), np.arange(4)) == [4]
    assert covr.composed_ranks(same[:1], same, zero, np.array([9]), np.array([0, 9, 9, 1])) == [2]


def test_pieces_take_the_class_of_their_word():
    weighed = [
        *[("The", 0.1), (" young", 0.3), (" chef", 1), ("'s", 0.1), (" on", 1), ("ions", 1)],
        *[(" are", 0.1), (" fr", 1), ("ying", 1), (" slow", 0.3), ("ly", 0.3), (" on", 0.1)],
        *[(" ", 0.1), ("2", 0.3), (" pans", 1), (" \u2014", 0.1), (" the", 0.1), (" camera", 0.3)],
        *[(" doesn", 0.1), ("'t", 0.1), (" move", 1), (".\n", 0.1)],
    ]
    pieces, weights = zip(*weighed, strict=True)
    assert class_weights(pieces) == list(weights)
    ended = pool(np.eye(2), [" chef", "<|im_end|>"], "classes", ended=True)
    assert ended == pytest.approx([1 / 1.1, 0.1 / 1.1])


@given(st.lists(st.text(max_size=4) | st.sampled_from([" a", "/", "\ufffd", "\x1c"]), min_size=1))
def test_any_pieces_pool_to_a_finite_vector(pieces):
    for pooling in get_args(Pooling):
        assert np.isfinite(pool(np.ones((len(pieces), 2)), pieces, pooling, True)).all()


def test_a_trace_is_tidied_and_cut_to_four_statements():
    given = {"States": ["a", " a ", "", "b\nc", "d", "e", "f"], "tempo": "slow", "camera": None}
    slots = parse_slots(f"Here:\n```json\n{json.dumps(given)}\n```\nDone {{.")
    assert slots == {name: [] for name in SLOTS} | {
        "states": ["a", "b c", "d", "e"],
        "tempo": ["slow"],
    }


@pytest.mark.parametrize(
    "reply", ["It rains.", "{}", '{"scene": ["a"', '{"scene": [1]}', '{"scene": "a", "mood": "b"}']
)
def test_anything_else_is_no_trace(reply):
    assert parse_slots(reply) is None
