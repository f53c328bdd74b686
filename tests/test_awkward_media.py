"""Ordinary but awkward files with known answers, and the ffmpeg program as a second decoder."""

import json
import os
import runpy
import subprocess
import sys

import ffmpeg
import numpy as np
import pytest

import featcache
from featcache.media import MediaError, read_audio, read_frames
from tests.conftest import DEMO


@pytest.fixture(scope="module")
def awkward(test_data, ffmpeg_program, tmp_path_factory):
    """FEATCACHE_TEST_SEED varies the files."""
    script, folder = test_data / "media/make_awkward_media.py", tmp_path_factory.mktemp("awkward")
    seed = os.environ.get("FEATCACHE_TEST_SEED", "7")
    subprocess.run([sys.executable, script, folder, "--seed", seed], check=True)
    cases = json.loads((folder / "expected.json").read_text())["cases"]
    assert len(cases) == 59
    wanted = {name: case for name, case in cases.items() if case["status"] != "ignored"}
    return folder, wanted, runpy.run_path(str(script))


def expected_status(case, kind):
    return case["status"] if case[f"has_{kind}"] or case["status"] == "unreadable" else f"no_{kind}"


def test_every_case_gives_the_right_pictures_sound_and_outcome(awkward, monkeypatch):
    folder, cases, checks = awkward
    monkeypatch.chdir(folder)
    for name, case in cases.items():
        for kind, read in (("video", read_frames), ("audio", read_audio)):
            try:
                got = read(name)
            except MediaError as error:
                got = error
            assert got.status == expected_status(case, kind), name
            if kind == "video" and case["video"]:
                video = case["video"]
                assert checks["check_frames"](video, got.pixels) == [], name
                assert got.pixels.shape[1:3] == (video["height"], video["width"]), name
                assert np.allclose(1000 * got.times_seconds, video["stamps_ms"], atol=1.5), name
            elif kind == "audio" and case["audio"]:
                audio = case["audio"]
                assert checks["check_audio"](audio, got.samples, 16000) == [], name
                assert abs(got.start_seconds - audio["start_s"]) <= audio["tolerance_s"], name


def test_extracting_them_all_records_each_outcome(awkward, extract, store):
    folder, cases, _ = awkward
    summary = extract(folder, "clip,whisper", {"whisper.model": "base"})
    data = featcache.open(store)
    assert sorted(data.ids) == sorted(cases)
    for name, case in cases.items():
        assert data["clip"].status(name) == expected_status(case, "video"), name
        heard = expected_status(case, "audio").replace("ok", "no_speech")
        assert data["whisper"].status(name) == heard, name
    assert summary.failed_items == 6


@pytest.mark.parametrize("name", ["big_buck_bunny_small.mp4", "friday.mp4", "flower.webm"])
def test_real_clips_match_the_ffmpeg_program(ffmpeg_program, name):
    frames = read_frames(DEMO / name, square_pixels=False)
    _, height, width, _ = frames.pixels.shape
    output = ffmpeg.input(str(DEMO / name)).video.output(
        "pipe:", format="rawvideo", pix_fmt="rgb24", vsync="passthrough"
    )
    every = np.frombuffer(output.run(quiet=True)[0], np.uint8).reshape(-1, height, width, 3)
    numbers = [int((i + 0.5) / 12 * len(every)) for i in range(12)]
    assert np.abs(frames.pixels.astype(int) - every[numbers]).mean(axis=(1, 2, 3)).max() < 1.5

    output = ffmpeg.input(str(DEMO / name)).audio.output("pipe:", format="s16le", ac=1, ar=16000)
    expected = np.frombuffer(output.run(quiet=True)[0], np.int16) / 32768
    samples = read_audio(DEMO / name).samples
    length = min(len(samples), len(expected)) - 1000
    assert abs(len(samples) - len(expected)) < 1000
    assert np.abs(samples[:length] - expected[:length]).max() < 0.01
