"""CoVR-R from files to scores, on a Qwen3-VL with random weights."""

import json
import shutil
import subprocess
import sys
from dataclasses import asdict

import numpy as np
import pytest
import torch
import transformers as hf

import featcache
from featcache import InputError
from featcache.backbones.qwen import Reply, VideoModel
from featcache.cli.covr_output import print_covr_evaluation
from featcache.eval.covr import evaluate_covr
from featcache.eval.covr_features import Trace
from featcache.features.values import unit_length
from featcache.media import read_frames
from featcache.teachers import covr_prompts as prompts
from featcache.teachers.covr_answer import answer_query
from tests import benchmark_samples
from tests.chat_server import ChatServer, completion
from tests.making import write_video
from tests.models.qwen import generated, processed

QUERIES = {  # reference, edit, target
    "q0": ("0", "at night", "1"),
    "q1": ("0", "in the {rain}", "2"),
    "q2": ("3", "at night", "4"),
    "q3": ("2", "slowly", "0"),
    "no reference": ("gone", "at night", "1"),
    "no target": ("1", "faster", "gone"),
    "itself": ("4", "unchanged", "4"),
}
CRITERIA = ["faithfulness", "coverage", "implication", "visibility", "coherence"]


def extract(source, store, model, **settings):
    usual = {
        "qwen_caption": {"model": model, "precision": "exact", "max_new_tokens": 8},
        "covr_query": {"max_trace_tokens": 6},
    }
    settings = {name: usual.get(name, {}) | settings.get(name, {}) for name in usual | settings}
    featcache.extract(source, store, recipe="covr-r", settings=settings)
    return featcache.open(store)


@pytest.fixture(scope="module")
def folder(tmp_path_factory, tiny):
    folder = tmp_path_factory.mktemp("covr")
    for seed in range(6):
        write_video(folder / f"{seed}.mp4", seed, frames=10)
    rows = [f"{name},{name}.mp4,," for name in [*range(6), "gone"]]
    rows += [f"{name},{clip}.mp4,{edit},{target}" for name, (clip, edit, target) in QUERIES.items()]
    (folder / "m.csv").write_text("\n".join(["id,path,text,target_id", *rows]))
    extract(folder / "m.csv", folder / "store", tiny("qwen"))
    return folder


@pytest.fixture
def data(folder):
    return featcache.open(folder / "store")


@pytest.fixture
def again(folder, store, tiny):
    """Extract with other settings, into a copy of the store."""
    shutil.copytree(folder / "store", store)
    return lambda **settings: extract(folder / "m.csv", store, tiny("qwen"), **settings)


@pytest.fixture
def calls(monkeypatch):
    """The videos that the model watches, and the prompts of each batch that it answers."""
    seen, watch, answer = {"videos": [], "prompts": []}, VideoModel.watch, VideoModel.answer

    def watching(model, video):
        seen["videos"] += [video.digest] * (len(video.frames) > 2)  # and not the probe
        return watch(model, video)

    def answering(model, questions, decoding):
        seen["prompts"].append([question.prompt for question in questions])
        return answer(model, questions, decoding)

    monkeypatch.setattr(VideoModel, "watch", watching)
    monkeypatch.setattr(VideoModel, "answer", answering)
    return seen


def test_a_query_is_two_calls_of_transformers_and_pooling_runs_no_model(again, folder, tiny, calls):
    model = hf.AutoModelForImageTextToText.from_pretrained(tiny("qwen"), dtype=torch.float32)
    processor, frames = (
        hf.AutoProcessor.from_pretrained(tiny("qwen")),
        read_frames(folder / "0.mp4", 4),
    )

    def ask(prompt, tokens):
        inputs = processed(processor, frames.pixels, frames.times_seconds, prompt, 2**21)
        return generated(model, processor, inputs, tokens)

    trace, *_ = ask(prompts.trace_prompt("reasoning", "slots", "in the {rain}"), 6)
    _, ids, states = ask(prompts.target_prompt("reasoning", "in the {rain}", trace), 8)
    for aligned, rows in {False: states[:-1], True: states[1:]}.items():
        data = again(covr_gallery_vector={"pooling": "mean", "aligned": aligned})
        assert np.allclose(data["covr_query_vector"]["q1"], unit_length(rows.mean(0)), atol=5e-4)
    assert data["covr_query"].fields("q1")["token_ids"].tolist() == ids
    assert Trace.of(data["covr_query"].fields("q1")).text == trace
    assert calls == {"videos": [], "prompts": []}


def test_refining_watches_each_reference_once_and_leaves_the_gallery_alone(again, calls):
    data = again(covr_query={"strategy": "refine", "num_traces": 2})
    assert len(calls["videos"]) == len(set(calls["videos"])) == 5
    assert [len(batch) for batch in calls["prompts"]] == [12, 6, 6]
    trace = Trace.of(data["covr_query"].fields("q0"))
    assert len(set(trace.drafts)) == 2
    assert (
        prompts.merge_prompt("reasoning", "slots", "at night", trace.drafts) in calls["prompts"][1]
    )
    assert prompts.target_prompt("reasoning", "at night", trace.text) in calls["prompts"][2]


def test_a_valid_trace_reaches_the_description_in_slots(data, folder, calls, monkeypatch):
    answer = VideoModel.answer

    def in_json(model, questions, decoding):
        if "JSON" not in questions[0].prompt:
            return answer(model, questions, decoding)
        reply = '{"scene": "a dark street", "actions": ["walks", "stops"]}<|im_end|>'
        return [Reply(model.tokenizer.encode(reply).ids, None)]

    monkeypatch.setattr(VideoModel, "answer", in_json)
    trace = answer_query(data, folder / "5.mp4", "at night").trace
    assert (trace.slots["scene"], trace.cut_off) == (["a dark street"], False)
    assert "actions: walks; stops\nscene: a dark street\n" in calls["prompts"][0][0]


def test_an_unseen_query_is_answered_as_a_stored_one(data, folder):
    answer = answer_query(data, folder / "3.mp4", "at night")
    assert answer.description == data["covr_query"]["q2"]
    assert answer.trace == Trace.of(data["covr_query"].fields("q2"))
    assert np.array_equal(answer.vector, data["covr_query_vector"]["q2"])
    for clip, edit, message in [
        ("3.mp4", " ", "edit is empty"),
        ("gone.mp4", "x", "no file"),
        ("m.csv", "x", r"m\.csv: "),
        ("3.mp4", "x" * 9000, "8,192 tokens"),
    ]:
        with pytest.raises(InputError, match=message):
            answer_query(data, folder / clip, edit)


@pytest.mark.parametrize(("gallery", "clips"), [("all", "012345"), ("targets", "0124")])
def test_failed_queries_are_misses_and_the_reference_is_left_out(data, gallery, clips, capsys):
    ranks = []
    for name, (reference, _, target) in list(QUERIES.items())[:4]:
        others = [clip for clip in clips if clip != reference]
        scores = data["covr_gallery_vector"].take(others) @ data["covr_query_vector"][name]
        ranks.append(1 + (scores > scores[others.index(target)]).sum())
    result = evaluate_covr(data, gallery=gallery)
    assert result.recall["R@1"] == round(100 * ranks.count(1) / 7, 2)
    assert result.recall["R@5"] == result.recall["R@50"] == 57.14
    assert (result.queries, result.gallery, result.left_out) == (7, len(clips), {"missing": 1})
    causes = ["query missing", "target missing", "target is the reference"]
    assert result.failed_queries == dict.fromkeys(causes, 1)
    assert json.loads(json.dumps(asdict(result)))["unstructured_traces"] == 6
    print_covr_evaluation(result)
    assert f"7 queries against {len(clips)} " in capsys.readouterr().out


def test_evaluation_loads_no_model_and_no_decoder(folder):
    code = (
        "import sys; from featcache.eval.covr import evaluate_covr;"
        "from featcache.features.snapshot import open_snapshot;"
        "evaluate_covr(open_snapshot(sys.argv[1]));"
        "assert not {'torch', 'av', 'featcache.teachers', 'featcache.media'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code, folder / "store"], check=True, timeout=60)


def test_what_cannot_be_scored_is_refused(again, folder, store, tiny):
    with pytest.raises(InputError, match="differ in pooling"):
        evaluate_covr(again(covr_query_vector={"pooling": "max"}))
    with pytest.raises(InputError, match="Set states=true"):
        again(qwen_caption={"states": False})
    (folder / "typo.csv").write_text("id,path,text,target_id\n0,0.mp4,,\nq,0.mp4,at night,7")
    with pytest.raises(InputError, match="'7'"):
        featcache.extract(folder / "typo.csv", store, "covr_query", settings=tiny_query(tiny))
        evaluate_covr(featcache.open(store, "typo"))


def tiny_query(tiny):
    return {"covr_query": {"model": tiny("qwen"), "max_new_tokens": 1, "strategy": "direct"}}


@pytest.mark.parametrize("name", ["webvid-covr", "dense-webvid-covr", "covr-r"])
def test_each_benchmarks_files_are_scored(name, tmp_path, store, tiny, calls):
    items = benchmark_samples.build(name, tmp_path / "data")
    for seed, path in enumerate(sorted({item.path for item in items})):
        write_video(tmp_path / "made.mp4", seed, frames=4)
        shutil.move(tmp_path / "made.mp4", tmp_path / "data" / path)
    settings = {"qwen_caption": {"style": "keyword"}, "covr_query": {"strategy": "direct"}}
    data = extract(f"{name}:{tmp_path / 'data'}", store, tiny("qwen"), **settings)
    result, edits = evaluate_covr(data), [item.text for item in items if item.target_id]
    assert (result.split, result.queries, result.recall["R@5"]) == ("test", len(edits), 100)
    assert {prompt for batch in calls["prompts"] for prompt in batch} == {
        prompts.gallery_prompt("keyword"),
        *(prompts.target_prompt("keyword", edit, "") for edit in edits),
    }
    with ChatServer() as server, pytest.raises(InputError, match="no traces to judge"):
        evaluate_covr(data, judge_endpoint=server.url, judge_model="judge")


def test_the_judge_averages_valid_ratings_and_counts_the_rest(data, capsys):
    def rate(body):
        edit = json.loads(body["messages"][-1]["content"])["edit"]
        marks = dict.fromkeys(CRITERIA, {"at night": 9, "slowly": 11}.get(edit, 4))
        return completion("Fine." if edit == "faster" else f"```json\n{json.dumps(marks)}\n```")

    with ChatServer(rate) as server:
        result = evaluate_covr(data, judge_endpoint=server.url, judge_model="judge")
        with pytest.raises(InputError, match="needs both"):
            evaluate_covr(data, judge_endpoint=server.url)
    assert (result.judge.score, result.judge.rated, result.judge.unrated) == (6.5, 4, 2)
    print_covr_evaluation(result)
    assert "not comparable with the paper's" in capsys.readouterr().out
