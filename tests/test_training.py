"""The training loop: runs, resuming, processes and mistakes. The teachers have random weights."""

import itertools
import json
import shlex
import shutil
import signal
import subprocess
import sys
import time

import numpy as np
import psutil
import pytest
import torch
from safetensors.torch import load_file

import featcache
from featcache import FeatcacheError, InputError
from featcache.eval import evaluate
from featcache.features.catalog import choose_dataset
from featcache.features.store import Store
from featcache.methods.inputs import find_inputs
from featcache.train import loop, train
from featcache.train.examples import Division, Duplicates, examples_of
from featcache.train.setup import given_settings
from featcache.train.steps import Stepper
from tests.making import cli, cli_json, write_video

QUICK = {"epochs": 3, "batch_size": 8, "rate": 1e-3}
# Checkpoints after every step, and says which libraries it loaded.
PROGRAM = """
import json, sys
from featcache.train import loop, train
from featcache.eval import evaluate
loop.CHECKPOINT_SECONDS, loop._CHECKPOINT_SHARE = 0, 1
train(*sys.argv[1:4], settings=json.loads(sys.argv[4]), processes=int(sys.argv[5]))
evaluate(sys.argv[3], sys.argv[2])
print(*sys.modules)
"""


def started(method, store, out, settings, processes=1):
    command = [
        sys.executable,
        "-c",
        PROGRAM,
        method,
        store,
        out,
        json.dumps(settings),
        str(processes),
    ]
    return subprocess.Popen(command, stdout=subprocess.PIPE, text=True)


def wait_for_steps(out, count, process):
    while not (out / "log.jsonl").exists() or (out / "log.jsonl").read_text().count("\n") < count:
        assert process.poll() is None
        time.sleep(0.01)


def assert_same_run(one, other):
    for name in ("best.safetensors", "last.safetensors", "log.jsonl"):
        assert (one / name).read_bytes() == (other / name).read_bytes(), name


@pytest.fixture
def captioned(extract, tmp_path):
    """From each clip's split to a dataset of them, with two captions each."""

    def make(splits, features="clip,clip_text", **options):
        rows = ["id,caption,split"]
        for number, split in enumerate(splits):
            if not (tmp_path / f"{number}.mp4").exists():
                write_video(tmp_path / f"{number}.mp4", number, frames=4)
            rows += [f"{number},{word} {number},{split}" for word in ("clip", "video")]
        (tmp_path / "m.csv").write_text("\n".join(rows))
        return extract(tmp_path / "m.csv", features, **options)

    return make


def test_after_kills_a_run_ends_as_an_unbroken_one_and_loads_no_decoder(training_store, tmp_path):
    settings = QUICK | {"langevin_steps": 2, "epochs": 6}
    train("eaglenet", training_store, tmp_path / "whole", settings=settings)
    for steps in (9, None):
        process = started("eaglenet", training_store, tmp_path / "broken", settings)
        if steps:
            wait_for_steps(tmp_path / "broken", steps, process)
            process.kill()
        modules = set(process.communicate()[0].split())
        assert process.returncode == (-signal.SIGKILL if steps else 0)
        assert (tmp_path / "broken/checkpoint.pt").exists() == bool(steps)
    assert_same_run(tmp_path / "whole", tmp_path / "broken")
    assert modules.isdisjoint({"av", "featcache.teachers", "open_clip", "transformers", "prefect"})


@pytest.mark.parametrize("method", ["save", "indic-clap"])
def test_a_stopped_run_resumes_on_its_own_snapshot(
    method, training_store, tmp_path, tiny, monkeypatch
):
    own = (
        {"student": tiny("student")} if method == "indic-clap" else {"layers": 1, "text_blocks": 1}
    )
    store, settings = shutil.copytree(training_store, tmp_path / "store"), QUICK | own
    train(method, store, tmp_path / "whole", settings=settings)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        step = Stepper.step
        patch.setattr(loop, "CHECKPOINT_SECONDS", 0)
        patch.setattr(loop, "_CHECKPOINT_SHARE", 1e9)
        patch.setattr(
            Stepper,
            "step",
            lambda self, n, b: step(self, n, b) if n < 4 else signal.raise_signal(2),
        )
        train(method, store, tmp_path / "broken", settings=settings)
    assert evaluate(tmp_path / "broken", store).notes[0] == "The run has not finished."
    shutil.rmtree(store / "datasets")  # what the names stand for now does not matter
    train(method, store, tmp_path / "broken", settings=settings)
    assert_same_run(tmp_path / "whole", tmp_path / "broken")


@pytest.mark.parametrize(
    ("inside", "turn"), [("validate", 1), ("validate", 3), ("save_weights", 1)]
)
def test_a_stop_at_the_end_of_an_epoch_loses_nothing(
    inside, turn, training_store, tmp_path, tiny, monkeypatch
):
    settings = QUICK | {"student": tiny("student"), "loss": "tt-mse"}
    assert train("indic-clap", training_store, tmp_path / "whole", settings=settings).best_epoch
    call, turns = getattr(loop, inside), itertools.count()
    monkeypatch.setattr(loop, "CHECKPOINT_SECONDS", 0)
    monkeypatch.setattr(loop, "_CHECKPOINT_SHARE", 1e9)
    monkeypatch.setattr(loop, inside, lambda *given: call(*given) if next(turns) != turn else 1 / 0)
    with pytest.raises(ZeroDivisionError):
        train("indic-clap", training_store, tmp_path / "broken", settings=settings)
    train("indic-clap", training_store, tmp_path / "broken", settings=settings)
    assert_same_run(tmp_path / "whole", tmp_path / "broken")


def test_two_processes_gather_their_negatives_and_train_as_one(training_store, tmp_path):
    settings = QUICK | {"layers": 1, "mixed_precision": False, "start": "paper", "epochs": 2}
    runs = [
        train("save", training_store, tmp_path / f"{n}", settings=settings, processes=n)
        for n in (1, 2)
    ]
    logs = [[json.loads(line) for line in (tmp_path / f"{n}/log.jsonl").open()] for n in (1, 2)]
    for one, two in zip(*logs, strict=True):
        assert one.pop("kind") == two.pop("kind")
        assert two == pytest.approx(one, rel=2e-3)
    assert runs[0].best_epoch == runs[1].best_epoch


def test_no_training_process_outlives_a_killed_run(training_store, tmp_path):
    process = started("eaglenet", training_store, tmp_path, QUICK | {"epochs": 1000}, 2)
    wait_for_steps(tmp_path, 3, process)
    members = psutil.Process(process.pid).children()
    addresses = {c.laddr.ip for member in members for c in member.net_connections("inet")}
    with pytest.raises(InputError, match="Another process is training"):
        train("eaglenet", training_store, tmp_path, settings=QUICK | {"epochs": 1000})
    process.kill(), process.communicate()
    assert (len(members), addresses) == (2, {"127.0.0.1"})
    left = psutil.wait_procs(members, 10)[1]
    assert [member for member in left if member.status() != psutil.STATUS_ZOMBIE] == []


def test_the_commands_leave_a_full_record(training_store, tmp_path):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    options = ["--store", training_store, "--out", tmp_path, "--set", "epochs=2"]
    result = cli_json("train", "clip4clip", *options)
    record = json.loads((tmp_path / "run.json").read_text())
    assert (record["settings"]["epochs"], record["versions"]["torch"]) == (
        2,
        torch.__version__.split("+")[0],
    )
    assert result["features"] == {"text": "clip_text", "frames": "clip"}
    pins = [json.loads(path.read_text()) for path in (training_store / "pins").iterdir()]
    assert {"snapshot": record["snapshot_id"], "holder": str(tmp_path)} in pins
    board = EventAccumulator(str(tmp_path / "tensorboard")).Reload()
    assert [event.step for event in board.Scalars("train/loss")] == [1, 2]
    assert len(board.Scalars("validation/t2v R@1")) == 3
    assert "validated on 2 items" in cli("train", "clip4clip", *options).stdout
    assert "12 captions against 4 items" in cli("evaluate", tmp_path, *options[:2]).stdout


def division_of(store, **settings):
    settings = given_settings("clip4clip", settings)
    inputs = find_inputs(choose_dataset(Store.existing(store), None), "clip4clip", settings, True)
    return Division.of(inputs, settings), settings


def test_the_test_split_is_never_trained_or_validated_on(captioned, store):
    captioned(["test"] * 3 + ["train"] * 7)
    carved = [division_of(store, seed=seed)[0] for seed in (0, 1)]
    assert carved[0].validation.items.tolist() == carved[1].validation.items.tolist()
    assert sorted([*carved[0].training.items, *carved[0].validation.items]) == list(range(3, 10))
    captioned(["test"] * 3 + ["Val"] * 2 + ["train"] * 4 + [""])
    own, _ = division_of(store)
    assert (own.validation.items.tolist(), own.training.items.tolist()) == ([3, 4], [5, 6, 7, 8])
    for splits, message in ((["test"] * 10, "no split named train"), (["train"] * 3, "four files")):
        captioned(splits)
        with pytest.raises(InputError, match=message):
            division_of(store)


def test_captions_of_one_clip_are_no_negatives_of_one_another(training_store):
    division, settings = division_of(training_store)
    examples, inputs = examples_of(division.training, settings)[[0, 1, 3]], division.training.inputs
    assert np.argwhere(Duplicates(inputs, True).among(examples)).tolist() == [[0, 1], [1, 0]]
    assert not Duplicates(inputs, False).among(examples).any()


def test_a_missing_feature_fails_with_the_command_that_makes_it(captioned, store, tmp_path, tiny):
    captioned(["train"] * 6)
    out, settings = tmp_path / "run", {"epochs": 1, "layers": 1}
    with pytest.raises(
        InputError, match=r"lacks. To do without: --set sound=false\. Run: "
    ) as error:
        train("avigate", store, out, settings=settings)
    assert not out.exists()
    command = shlex.split(str(error.value).partition("Run: featcache ")[2])
    assert cli(*command, "--set", f"ast.model={tiny('ast')}").returncode == 0
    result = train("avigate", store, out, settings=settings)
    assert "No training item has a value of ast, so sound=false." in result.notes
    with pytest.raises(InputError, match=r"--features clip --set clip\.block=-1$"):
        train("clip4clip", store, tmp_path / "other", settings={"vision_blocks": 1})
    captioned(["train"] * 7, "clip")
    with pytest.raises(InputError, match=r"2 values of clip_text are not computed yet\. Run: "):
        train("save", store, tmp_path / "other", settings={"sound": False, "speech": False})


def test_a_run_reads_the_features_that_it_was_trained_on(captioned, store, tmp_path):
    captioned(["train"] * 6 + ["test"] * 4)
    train("clip4clip", store, tmp_path / "run", settings={"epochs": 1})
    before = evaluate(tmp_path / "run", store)
    captioned(["train"] * 6 + ["test"] * 4, settings={"clip.num_frames": 3})
    assert featcache.open(store)["clip"]["0"].shape[0] == 3
    assert evaluate(tmp_path / "run", store) == before


@pytest.mark.parametrize(
    ("method", "options", "message"),
    [
        ("sve", {}, "Did you mean 'save'"),
        ("save", {"settings": {"epoch": 1}}, "Did you mean 'epochs'"),
        ("save", {"settings": {"rate": "nan"}}, "Bad value 'nan' for rate"),
        ("save", {"settings": {"text_blocks": 3}}, "text_blocks is 3, but"),
        ("save", {"settings": {"features.frame": "clip"}}, "Did you mean 'frames'"),
        ("save", {"settings": {"features.frames": "clap"}}, "reads .frames, dim."),
        ("indic-clap", {"settings": {"languages": "[Tamil]"}}, "translate.languages=ta"),
        ("indic-clap", {"settings": {"student": "nowhere"}}, "neither a folder"),
        ("save", {"processes": 999}, "processes is 999"),
    ],
)
def test_a_mistake_is_named_before_anything_is_written(
    method, options, message, training_store, tmp_path
):
    with pytest.raises(InputError, match=message):
        train(method, training_store, tmp_path / "run", **options)
    assert not (tmp_path / "run").exists()


def test_a_folder_is_never_taken_over(training_store, tmp_path):
    train("clip4clip", training_store, tmp_path / "run", settings={"epochs": 1})
    with pytest.raises(InputError, match="its epochs is 1, not 2"):
        train("clip4clip", training_store, tmp_path / "run", settings={"epochs": 2})
    with pytest.raises(InputError, match="holds other files"):
        train("clip4clip", training_store, tmp_path)


def test_a_diverging_run_stops_and_keeps_its_best_model(training_store, tmp_path):
    with pytest.raises(FeatcacheError, match="not finite at step"):
        train("clip4clip", training_store, tmp_path, settings=QUICK | {"rate": 1e30})
    assert all(each.isfinite().all() for each in load_file(tmp_path / "best.safetensors").values())


def test_a_run_says_so_when_its_data_has_vanished(training_store, tmp_path):
    store = shutil.copytree(training_store, tmp_path / "store")
    train("clip4clip", store, tmp_path / "run", settings={"epochs": 1})
    (tmp_path / "run/result.json").unlink()
    next(store.glob("features/clip-*/log/*")).unlink()
    with pytest.raises(FeatcacheError, match="no longer holds"):
        train("clip4clip", store, tmp_path / "run", settings={"epochs": 1})


@pytest.mark.cuda
@pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
@pytest.mark.parametrize("method", ["clip4clip", "save", "eaglenet"])
def test_a_run_from_a_gpu_scores_the_same_on_a_cpu(method, training_store, tmp_path):
    train(method, training_store, tmp_path, settings=QUICK | {"text_blocks": 1}, device="cuda")
    on_gpu, on_cpu = (evaluate(tmp_path, training_store, device=d) for d in ("cuda", "cpu"))
    assert on_gpu.t2v == on_cpu.t2v
