"""Our ImageBind against outputs of the official code, on random weights."""

import functools
import hashlib
import http.server
import threading

import numpy as np
import open_clip
import pytest
import torch
from PIL import Image
from safetensors.numpy import load_file

import featcache
from featcache import InputError
from featcache.backbones import imagebind_files
from featcache.backbones.compute import Compute
from featcache.backbones.imagebind import VisionTower, three_crops
from featcache.features.values import unit_length
from featcache.media import read_frames
from featcache.media.requests import Frame, Sampling, Slots, Sound, Span
from featcache.media.sampling import Timeline, pick_frames
from featcache.teachers import teacher_of
from tests.conftest import DEMO
from tests.making import noise, write_video
from tests.models.imagebind import imagebind_state, save_imagebind

CPU = Compute(torch.device("cpu"))
BOTH = "imagebind_video,imagebind_audio"


@pytest.fixture
def run(store, tmp_path):
    write_video(tmp_path / "clips/a.mp4", frames=50, sound=noise(5))

    def extracted(model, features=BOTH, **settings):
        first = features.split(",")[0]
        settings = {first: {"model": model, "precision": "exact", **settings}}
        summary = featcache.extract(tmp_path / "clips", store, features, settings=settings)
        return featcache.open(store), summary

    return extracted


def through(runner, pieces):
    splitter = runner.splitter()
    units = [unit for piece in pieces for unit in splitter.feed(piece)] + list(splitter.finish())
    outputs = runner.encode([unit.data for unit in units])
    return units, np.stack(outputs), runner.combine(outputs, [u.note for u in units])["values"]


@torch.inference_mode()
def test_both_towers_match_the_official_code(run, test_data):
    path = test_data / "fixtures/imagebind-tiny.safetensors"
    known, (data, summary) = load_file(path), run(path)
    assert any("non-commercial" in note for note in summary.notes)
    video, audio = (teacher_of(data[n].spec).load(data[n].spec.weights, CPU) for n in data)

    frames = known["input.video_frames"].reshape(4, 256, 342, 3)
    pieces = [Frame(f, n, {Sampling(4): Slots((n,), 4)}) for n, f in enumerate(frames)]
    _, views, mean = through(video, pieces)
    assert np.abs(views - known["expected.video_views"]).max() < 1e-4
    assert np.abs(mean - known["expected.video"]).max() < 3e-4  # stored as float16
    corner = torch.from_numpy(frames[None, :2, :224, :224]).float()
    tower = VisionTower(data["imagebind_video"].spec.weights, CPU)
    undone = corner * tower._std + 255 * tower._mean
    assert np.abs(tower(undone)[0].numpy() - known["expected.corner_clip"]).max() < 1e-4

    samples = (known["input.waveform"] / 32768).astype("f4")
    units, clips, mean = through(audio, [Sound(part, 16000, 0) for part in np.split(samples, 3)])
    mel = audio._tower.mel([unit.data for unit in units]).numpy()
    assert np.abs(mel - known["expected.audio_mel"][:, 0]).max() < 1e-3
    assert np.abs(clips - known["expected.audio_clips"]).max() / 20 < 1e-4
    assert np.abs(mean - known["expected.audio"]).max() / 20 < 3e-4


@pytest.mark.parametrize(
    ("frames", "expected"),
    [(125, [0, 49, 19, 68, 38, 87, 57, 106, 75, 124]), (30, [0, 29] * 5), (1, [0] * 10)],
)
def test_the_official_clips_start_and_end_at_the_right_frames(frames, expected):
    sampling = Sampling(10, "clip_ends")
    picks = pick_frames(Timeline.of(np.arange(frames) / 25, 1 / 25), [sampling], Span())
    slots = {at: number for number, each in picks.items() for at in each[sampling].indices}
    assert [slots[at] for at in range(10)] == expected


@torch.inference_mode()
def test_both_samplings_average_the_right_views_of_a_file(run, tiny, tmp_path):
    frames = read_frames(tmp_path / "clips/a.mp4", 50).pixels
    feature = run(tiny("imagebind"), "imagebind_video")[0]["imagebind_video"]
    tower = VisionTower(feature.spec.weights, CPU)
    pairs = [(0, 19), (8, 27), (15, 34), (23, 42), (30, 49)]
    views = torch.cat([torch.stack([three_crops(frames[n]) for n in pair], 1) for pair in pairs])
    assert np.abs(feature["a.mp4"] - tower(views).mean(0).numpy()).max() < 3e-4

    feature = run(tiny("imagebind"), "imagebind_video", sampling="stills")[0]["imagebind_video"]
    transform = open_clip.image_transform(224, False, mean=(0,) * 3, std=(1 / 255,) * 3)
    stills = [transform(Image.fromarray(frames[n])) for n in np.linspace(0, 49, 32).astype(int)]
    views = torch.stack(stills).permute(0, 2, 3, 1)[:, None].repeat(1, 2, 1, 1, 1)
    assert np.abs(feature["a.mp4"] - tower(views).mean(0).numpy()).max() < 2e-3


def test_a_tower_is_read_strictly_and_alone(run, tmp_path):
    state, key = imagebind_state(), "modality_trunks.vision.blocks.1.mlp.fc2.bias"
    others = {"modality_trunks.depth.x": torch.ones(1)}
    lacking = save_imagebind(tmp_path / "a", {k: v for k, v in state.items() if k != key} | others)
    assert run(lacking, "imagebind_audio")[0]["imagebind_audio"]["a.mp4"].shape == (16,)
    with pytest.raises(InputError, match=f"lack {key}"):
        run(lacking)
    with pytest.raises(InputError, match=f"has {key}2, which ImageBind does not"):
        run(save_imagebind(tmp_path / "b", state | {key + "2": torch.ones(1)}))
    torch.save(state, tmp_path / "tiny.pth")
    with pytest.raises(InputError, match="is 32 wide, and ImageBind's is 1280"):
        run(tmp_path / "tiny.pth")


def test_the_official_file_is_downloaded_once_and_checked(run, tmp_path, monkeypatch):
    torch.save(imagebind_state(), tmp_path / "served.pth")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    monkeypatch.setenv("TORCH_HOME", str(tmp_path / "torch"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setitem(imagebind_files._HUGE, "audio", {"width": 24, "layers": 2, "heads": 3})
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}/served.pth"
        monkeypatch.setattr(imagebind_files, "_ADDRESS", address)
        with pytest.raises(InputError, match=r"invalid hash.*Put a copy at.*non-commercial"):
            run("imagebind_huge", "imagebind_audio")
        digest = hashlib.sha256((tmp_path / "served.pth").read_bytes()).hexdigest()
        monkeypatch.setattr(imagebind_files, "_SHA256", digest)
        assert run("imagebind_huge", "imagebind_audio")[1].features["imagebind_audio"].computed == 1
        server.shutdown()
    assert run("imagebind_huge", "imagebind_audio")[1].features["imagebind_audio"].cached == 1


@pytest.mark.real_weights
def test_real_imagebind_pairs_a_dialogue_and_a_cartoon_with_their_own_sound(store):
    if not any(path.is_file() for path in imagebind_files.usual_places()):
        pytest.skip("imagebind_huge.pth is not downloaded")
    featcache.extract(DEMO, store, BOTH)
    data, ids = featcache.open(store), ["friday.mp4", "big_buck_bunny_small.mp4"]
    video, audio = (unit_length(data[name].take(ids)) for name in data)
    assert (video @ audio.T).argmax(0).tolist() == [0, 1]
