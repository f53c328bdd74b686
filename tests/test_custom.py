"""A user's own features."""

import os
import sys
import textwrap
from pathlib import Path

import numpy as np
import pytest

import featcache
from featcache import FeatcacheError, InputError
from featcache.media import read_audio, read_frames
from tests.making import cli_json, counts, noise, write_video


@pytest.fixture
def write(tmp_path, monkeypatch):
    """Modules in the working folder, which are forgotten afterwards."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "dont_write_bytecode", False)

    def module(source, name="mine.py"):
        path = tmp_path / name
        path.parent.mkdir(exist_ok=True)
        before = path.stat() if path.exists() else None
        path.write_text(
            "import numpy as np\nfrom featcache import feature\n" + textwrap.dedent(source)
        )
        if before:
            os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))

    return module


def test_a_function_is_given_frames_and_sound_and_is_cached(write, clips, store):
    write_video(clips / "loud.mp4", sound=noise(3))
    write("""
        @feature(frames=4, audio=8000)
        def both(sample, gain: float = 1.0):
            return [gain * sample.frames.mean(), sample.times_seconds[-1], len(sample.audio)]
    """)
    assert cli_json("extract", clips, "--store", store, "--features", "mine:both")["features"] == {
        "both": {"computed": 1, "cached": 0, "absent": 3, "failed": 0}
    }
    assert counts(featcache.extract(clips, store, "mine.py:both"), "both") == (0, 1, 3, 0)
    featcache.extract(clips, store, "mine:both", settings={"both.gain": "2"})
    frames, audio = read_frames(clips / "loud.mp4", 4), read_audio(clips / "loud.mp4", 8000)
    expected = [2 * frames.pixels.mean(), frames.times_seconds[-1], len(audio.samples)]
    assert featcache.open(store)["both"]["loud.mp4"].tolist() == expected
    with pytest.raises(InputError, match=r"Did you mean 'both\.gain'"):
        featcache.extract(clips, store, "mine:both", settings={"both.gian": 2})


def test_no_edit_leaves_a_stale_value(write, clips, store, tmp_path):
    """Not even one that keeps the size and the time, in a process that imported the old code."""
    main = """
        from pathlib import Path
        @feature(frames=1, files="table.txt", version={})
        def total(sample):
            from .parts import part
            return {} + part + int(Path(__file__).with_name("table.txt").read_text())
    """
    write("", "kit/__init__.py")
    write("", "kit/unrelated.py")

    def run(version=1, own=1, part=10, table=100):
        write(main.format(version, own), "kit/main.py")
        write(f"part = {part}", "kit/parts.py")
        (tmp_path / "kit/table.txt").write_text(str(table))
        computed = featcache.extract(clips, store, "kit.main:total").features["total"].computed
        return computed, featcache.open(store)["total"]["a.mp4"].item()

    assert run() == (3, 111)
    assert run(own=2) == (3, 112)
    assert run(part=20) == (3, 121)
    assert run(table=200) == (3, 211)
    assert run(version=2) == (3, 111)
    write("x = 1", "kit/unrelated.py")
    assert run() == (0, 111)


def test_a_class_is_made_once_and_given_batches(write, clips, store):
    write("""
        import torch
        @feature(frames=2, batch_size=2, output="ragged")
        class Rows:
            made = 0
            def __init__(self, device, rows=1):
                type(self).made += 1
                self.device, self.rows = device, rows
            def __call__(self, samples):
                value = [self.made, len(samples)]
                return [torch.tensor([value] * (self.rows + n), device=self.device).bfloat16()
                        for n in range(len(samples))]
    """)
    featcache.extract(clips, store, "mine:Rows", settings={"Rows.rows": 3})
    data = featcache.open(store)
    values = sorted(value.tolist() for value in data["Rows"].take(data.ids))
    assert values == [[[1, 1]] * 3, [[1, 2]] * 3, [[1, 2]] * 4]


def test_captions_text_and_other_features_combine(write, clips, store, tiny_clip):
    write("""
        @feature(features=["clip", "clip_text"])
        def score(sample):
            return sample.features["clip"].mean(0) @ sample.features["clip_text"]
        @feature(captions=True, output="text")
        def shout(sample):
            return None if sample.caption == "hush" else sample.caption.upper()
        @feature(frames=1, text=True, features="clip", output="text")
        def edit(sample):
            return f"{sample.text} {sample.frames.shape[0]} {len(sample.features['clip'])}"
    """)
    Path("r.yaml").write_text(
        f"clip: {{settings: {{model: {tiny_clip}}}}}\nscore: {{teacher: 'mine:score'}}\n"
        "shout: {teacher: 'mine:shout'}\nedit: {teacher: 'mine:edit'}\n"
        "loud: {teacher: clip_text, inputs: {captions: shout}}\n"
    )
    manifest = clips / "m.csv"
    rows = "a,a.mp4,dog,\na,a.mp4,cät,\nb,b.mp4,dog,up\nc,b.mp4,hush,{}\n"
    for text, computed in (("down", 2), ("left", 1)):
        manifest.write_text("id,path,caption,text\n" + rows.format(text))
        assert counts(featcache.extract(manifest, store, recipe="r.yaml"), "edit")[0] == computed
    data = featcache.open(store)
    for item in "abc":
        expected = data["clip_text"][item] @ data["clip"][item].mean(0)
        assert np.allclose(data["score"][item][:, 0], expected, rtol=0.01)
    assert data["shout"]["a"] == ["DOG", "CÄT"]
    assert np.allclose(data["loud"]["a"], data["clip_text"]["a"], atol=0.02)  # CLIP ignores case
    assert [data[name].status("c") for name in ("shout", "loud")] == ["no_value"] * 2
    assert data["edit"].take(["b", "c"]) == ["up 1 12", "left 1 12"]
    assert data["edit"].status("a") == "no_caption"

    write_video(clips / "b.mp4", seed=9)
    assert counts(featcache.extract(manifest, store, recipe="r.yaml"), "score") == (2, 2, 0, 0)


def test_an_entry_point_names_a_feature(write, clips, store, tmp_path):
    write("@feature(frames=1)\ndef height(s): return s.frames.shape[1]", "site/plug.py")
    (info := tmp_path / "site/plug-1.dist-info").mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: plug\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[featcache.features]\ntall = plug:height\n")
    sys.path.append(str(tmp_path / "site"))
    featcache.extract(clips, store, "tall")
    assert featcache.open(store)["tall"]["a.mp4"].tolist() == [64]


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("def f(s): ...", "needs the decorator"),
        ("@feature(frames=1)\ndef ff(s): ...", "Did you mean 'ff'"),
        ("def f(:", r"mine\.py, line 3"),
        ("@feature()\ndef f(s): ...", "Say what the feature reads"),
        ("@feature(frames=1)\ndef f(s, k): ...", r"f\.k has no default"),
        ("@feature(frames=1, captions=True)\ndef f(s): ...", "for each of its captions"),
        ("@feature(features='clpi')\ndef f(s): ...", "Did you mean 'clip'"),
        ("@feature(features='f')\ndef f(s): ...", "read one another: f -> f"),
        ("@feature(frames=1)\ndef f(s): return 'a'", "returned str"),
        ("@feature(frames=1)\ndef f(s): return np.nan", "not finite"),
        ("@feature(frames=1, batch_size=2)\ndef f(s): return 1", "a value for each sample"),
        ("@feature(frames=1)\ndef f(s): return np.ones(s.frames.sum() % 97)", "output='ragged'"),
    ],
)
def test_a_mistake_is_named(write, clips, store, source, message):
    write(source)
    with pytest.raises(FeatcacheError, match=message):
        featcache.extract(clips, store, "mine:f")


def test_an_error_in_the_users_code_stops_the_run_and_is_not_cached(write, clips, store):
    write("@feature(frames=1)\ndef f(s): return 1 / 0")
    with pytest.raises(ZeroDivisionError):
        featcache.extract(clips, store, "mine:f")
    assert featcache.open(store)["f"].status("a.mp4") == "pending"
    with pytest.raises(InputError, match="no Python module 'theirs'"):
        featcache.extract(clips, store, "theirs:f")
