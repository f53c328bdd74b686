import contextlib
import json
import os
import pty
import socket
import subprocess

import pytest
import torch

from tests.conftest import DEMO
from tests.making import FEATCACHE, cli, cli_json, write_video

HEAVY = ("torch", "prefect", "av", "zarr", "huggingface_hub")


@pytest.fixture
def arguments(clips, store, tiny_clip):
    return [clips, "--store", store, "--features", "clip", "--set", f"clip.model={tiny_clip}"]


def imported(*arguments, **environment):
    done = cli(*arguments, env=os.environ | environment | {"PYTHONPROFILEIMPORTTIME": "1"})
    assert done.returncode == 0, done.stderr
    modules = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "typer" in modules
    return modules.intersection(HEAVY)


def test_every_command_prints_one_json_value(clips, store, tiny_clip):
    (clips / "m.csv").write_text("id,caption\na,one\nb,two\n")
    job = [
        clips / "m.csv",
        "--store",
        store,
        "--recipe",
        "zero-shot",
        "--set",
        f"clip.model={tiny_clip}",
    ]
    assert cli_json("plan", *job)["features"]["clip"]["why"] == ["2 new"]
    summary = cli_json("extract", *job)
    assert summary["features"]["clip"] == {"computed": 2, "cached": 0, "absent": 0, "failed": 0}
    assert summary["seconds"].keys() >= {"decoding", "inference", "writing"}
    clip = cli_json("status", "--store", store)["datasets"]["m"]["features"]["clip"]
    assert (clip["value"], clip["outcomes"]) == ("float16 [12, 32]", {"ok": 2})
    assert {hit["id"] for hit in cli_json("search", "only", "one", "--store", store)} == {"a", "b"}
    assert cli_json("evaluate", "zero-shot", "--store", store)["t2v"]["R@5"] == 100
    assert "zero-shot" in cli_json("recipes")
    assert "2 captions against 2 items" in cli("evaluate", "zero-shot", "--store", store).stdout
    assert "Nothing to compute" in cli("plan", *job).stdout


def test_a_rerun_needs_no_network_no_weights_and_no_heavy_library(demo_store, tmp_path):
    job = [
        DEMO,
        "--store",
        demo_store,
        "--features",
        "clip,whisper,clip_speech",
        "--set",
        "whisper.model=base",
    ]
    for command in (
        ["extract", *job, "--prefect"],
        ["plan", *job],
        ["status", "--store", demo_store],
        ["--help"],
    ):
        assert imported(*command, HF_HUB_OFFLINE="1", HF_HOME=str(tmp_path)) == set()


def test_too_many_failures_in_this_run_exit_with_3(arguments, clips):
    (clips / "[red]\x1b[2J.mp4").write_text("not a video")
    done = cli("extract", *arguments)
    assert (done.returncode, "1 of 4 items failed" in done.stderr) == (3, True)
    assert "[red]\\x1b[2J.mp4 (clip): unreadable" in done.stdout
    assert cli("extract", *arguments).returncode == 0
    assert cli("extract", *arguments, "--retry-failed", "--max-failed", "25%").returncode == 0


def test_mistakes_exit_with_2_and_a_message_without_a_traceback(arguments, store, tmp_path):
    (tmp_path / "empty").mkdir()
    mistakes = {
        "does not exist": ["extract", tmp_path / "nowhere", *arguments[1:]],
        "No video or audio files": ["extract", tmp_path / "empty", *arguments[1:]],
        "has no value": ["extract", *arguments, "--set", "clip.num_frames"],
        "Bad value 'gpu' for device": ["extract", *arguments, "--device", "gpu"],
        "Cannot get the model": ["extract", *arguments, "--set", "clip.model=no/such-model"],
        "There is no store": ["search", "x", "--store", store],
        "is ViT-B-32/openai": ["extract", *arguments, "--set", "clip.model=ViT-B/32"],
        "Unknown method": ["evaluate", "zeroshot", "--store", store],
    }
    if not torch.cuda.is_available():
        mistakes["finds no GPU"] = ["extract", *arguments, "--device", "cuda"]
    for message, command in mistakes.items():
        done = cli(*command, "--json", env=os.environ | {"HF_HUB_OFFLINE": "1"})
        assert (done.returncode, done.stderr.count("\n")) == (2, 1), done.stderr
        assert message in done.stderr and message in json.loads(done.stdout)["error"]
    assert not store.exists()


def test_a_fault_in_a_users_feature_shows_only_their_code(clips, store, tmp_path):
    code = "import featcache\n@featcache.feature(frames=1)\ndef bad(sample):\n    return 1 / 0\n"
    (tmp_path / "mine.py").write_text(code)
    done = cli("extract", clips, "--store", store, "--features", "mine:bad", cwd=tmp_path)
    assert (done.returncode, done.stderr.count("File ")) == (1, 1)
    assert 'mine.py", line 4' in done.stderr and "Your feature raised ZeroDivision" in done.stderr


def test_a_terminal_gets_a_bar_with_rate_and_time_left(arguments):
    ours, theirs = pty.openpty()
    environment = os.environ | {"TERM": "xterm", "COLUMNS": "100"}
    command = [*FEATCACHE, "extract", *map(str, arguments)]
    child = subprocess.Popen(command, stderr=theirs, stdout=subprocess.DEVNULL, env=environment)
    os.close(theirs)
    screen = b""
    with contextlib.suppress(OSError), open(ours, "rb", buffering=0) as terminal:
        while block := terminal.read(4096):
            screen += block
    assert child.wait() == 0
    assert b"3/3" in screen and b"/s, 0:00:00 left" in screen


def test_an_unreachable_prefect_api_is_a_clear_error(arguments, clips):
    write_video(clips / "d.mp4", seed=5)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{closed.getsockname()[1]}/api"
        done = cli("extract", *arguments, env=os.environ | {"PREFECT_API_URL": url})
    assert (done.returncode, done.stderr.count("\n")) == (1, 1), done.stderr
    assert f"Cannot reach the Prefect API at {url}" in done.stderr
