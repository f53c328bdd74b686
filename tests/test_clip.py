import json
import shutil

import numpy as np
import open_clip
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import featcache
from featcache import FeatcacheError, InputError, StoreError
from featcache.backbones.checkpoints import fetch
from featcache.backbones.compute import Compute
from featcache.backbones.resize import Resize
from featcache.media import read_frames
from featcache.teachers import teacher_of
from featcache.teachers.audit import AuditedRunner, worst_error
from tests.conftest import DEMO
from tests.making import save_clip_model, write_video

CAPTIONS = ["a dog", "Ça coûte 3 € &amp; c'est   CHER 🎬", "very " * 100 + "long", "猫"]


@torch.inference_mode()
def open_clip_values(name, paths, texts, **options):
    model, _, preprocess = open_clip.create_model_and_transforms(
        name, require_pretrained=True, **options
    )
    pictures = [
        [preprocess(Image.fromarray(f)) for f in read_frames(path).pixels] for path in paths
    ]
    frames = [model.eval().encode_image(torch.stack(each)) for each in pictures]
    return torch.stack(frames).numpy(), model.encode_text(open_clip.tokenize(texts)).numpy()


def manifest_of(folder, path):
    rows = [{"id": "x", "path": str(path), "caption": caption} for caption in CAPTIONS]
    (folder / "m.jsonl").write_text("\n".join(map(json.dumps, rows)))
    return folder / "m.jsonl"


def test_real_clip_is_faithful_to_open_clip(demo_store, tmp_path, store):
    data = featcache.open(demo_store)
    said = data["whisper"]["friday.mp4"].text
    paths = [DEMO / name for name in data.ids]
    frames, texts = open_clip_values(
        "ViT-B-32-quickgelu", paths, [*CAPTIONS, said], pretrained="openai"
    )
    featcache.extract(manifest_of(tmp_path, paths[0]), store, "clip_text")
    ours = np.vstack([featcache.open(store)["clip_text"]["x"], data["clip_speech"]["friday.mp4"]])
    assert worst_error(data["clip"].take(data.ids), frames) < 1e-3
    assert worst_error(ours, texts) < 1e-3
    assert np.allclose(
        np.linalg.norm(ours.astype("f4"), axis=1), np.linalg.norm(texts, axis=1), rtol=0.02
    )


@pytest.mark.parametrize("name", ["ViT-B-32-quickgelu/openai", "ViT-B-32/openai"])
def test_open_clips_names_for_the_default_model_give_the_same_feature(demo_store, store, name):
    shutil.copytree(demo_store, store)
    assert featcache.plan(DEMO, store, "clip", settings={"clip.model": name}).stages == []


@pytest.mark.parametrize(
    "model",
    [
        {},
        {"quick_gelu": False, "preprocess": {"resize_mode": "squash", "interpolation": "bilinear"}},
        {"preprocess": {"resize_mode": "longest", "mean": [0.5] * 3, "std": [0.5] * 3}},
        {"vision": {"image_size": 64, "layers": [1, 1, 1, 1], "width": 8, "patch_size": None}},
        {
            "vision": {
                "image_size": 64,
                "layers": 1,
                "width": 64,
                "patch_size": 16,
                "pool_type": "avg",
            }
        },
    ],
)
def test_any_open_clip_model_matches_open_clip(extract, store, tmp_path, model):
    folder, path = (
        save_clip_model(tmp_path / "model", **model),
        write_video(tmp_path / "a.mp4", size=(200, 90)),
    )
    settings = {"clip.model": folder, "clip.precision": "exact", "clip_text.precision": "exact"}
    extract(manifest_of(tmp_path, path), "clip,clip_text", settings)
    data, (frames, texts) = (
        featcache.open(store),
        open_clip_values(f"local-dir:{folder}", [path], CAPTIONS),
    )
    assert worst_error(data["clip"].take(["x"]), frames) < 1e-5
    assert np.allclose(data["clip_text"]["x"], texts, atol=5e-3)


def test_an_architecture_can_be_given_a_weights_file(demo_store, store):
    (weights,) = fetch(featcache.open(demo_store)["clip"].spec.weights).values()
    shutil.copytree(demo_store, store)
    settings = {"clip.model": f"ViT-B-32-quickgelu/{weights}"}
    assert featcache.plan(DEMO, store, "clip", settings=settings).stages == []


def test_token_states_end_in_the_pooled_vector(extract, store, tmp_path, tiny_clip):
    manifest = manifest_of(tmp_path, tmp_path / "none.mp4")
    extract(manifest, "clip_text", {"clip_text.model": tiny_clip})
    pooled = featcache.open(store)["clip_text"]["x"]
    extract(manifest, "clip_text", {"clip_text.model": tiny_clip, "clip_text.output": "tokens"})
    tokens = featcache.open(store)["clip_text"]["x"]
    assert (len(tokens[0]), len(tokens[2])) == (4, 77)
    assert worst_error(np.stack([each[-1] for each in tokens]), pooled) < 1e-4


@torch.inference_mode()
def test_later_blocks_can_be_run_from_the_stored_tokens(extract, store, tmp_path, tiny_clip):
    model = open_clip.create_model(f"local-dir:{tiny_clip}").eval()
    manifest = manifest_of(tmp_path, write_video(tmp_path / "a.mp4"))
    extract(manifest, "clip,clip_text", {"clip.block": -1, "clip_text.block": 1})
    frames, texts = (featcache.open(store)[name] for name in ("clip", "clip_text"))

    def finish_frames(tokens):
        x = model.visual.transformer.resblocks[1](torch.from_numpy(tokens).float())
        return (model.visual.ln_post(x[:, 0]) @ model.visual.proj).numpy()

    assert frames.fields("x")["tokens"].shape == (12, 17, 64)
    assert worst_error(finish_frames(frames.fields("x")["tokens"]), frames["x"]) < 1e-4
    padding = model.encode_image(torch.zeros(1, 3, 64, 64), normalize=False).numpy()
    assert np.allclose(frames.constants["padding_values"], padding, atol=1e-4)
    assert np.allclose(finish_frames(frames.constants["padding_tokens"][None]), padding, atol=1e-4)
    for fields, ids in zip(texts.fields("x"), open_clip.tokenize(CAPTIONS), strict=True):
        count, x = len(fields["tokens"]), torch.from_numpy(fields["tokens"]).float()[None]
        assert fields["token_ids"].tolist() == ids[: ids.argmax() + 1].tolist()
        x = model.transformer.resblocks[1](x, attn_mask=model.attn_mask[:count, :count])
        pooled = model.ln_final(x[0, -1]) @ model.text_projection
        assert worst_error(pooled.numpy(), fields["values"]) < 1e-4
    with pytest.raises(InputError, match="has blocks 0 to 1"):
        extract(manifest, "clip", {"clip.block": 2})


@torch.inference_mode()
def test_speech_tokens_are_padded_as_save_pads_them(demo_store, store, tiny_clip):
    model = open_clip.create_model(f"local-dir:{tiny_clip}").eval()

    def states(ids):
        x = model.token_embedding(ids) + model.positional_embedding[:32]
        x = model.transformer(x, attn_mask=model.attn_mask[:32, :32])
        return (model.ln_final(x) @ model.text_projection)[0].numpy()

    shutil.copytree(demo_store, store)
    chosen = {"model": tiny_clip, "output": "tokens", "context_length": 32, "padded": True}
    featcache.extract(DEMO, store, "clip_speech", settings={"clip_speech": chosen})
    data = featcache.open(store)
    speech, texts = (
        data["clip_speech"],
        {i: data["whisper"][i].text for i in ("friday.mp4", "nasa_13013.mp4")},
    )
    for item, text in texts.items():
        ids = open_clip.tokenize([text], 32)
        assert speech.fields(item)["token_ids"].tolist() == ids[0].tolist()
        assert worst_error(speech[item], states(ids)) < 1e-3
    assert np.allclose(speech.constants["absent_values"], states(0 * ids), atol=1e-4)
    chosen["min_characters"] = min(map(len, texts.values())) + 1
    featcache.extract(DEMO, store, "clip_speech", settings={"clip_speech": chosen})
    statuses = map(featcache.open(store)["clip_speech"].status, texts)
    assert sorted(statuses) == ["no_speech", "ok"]


@given(st.integers(20, 400), st.integers(20, 400))
def test_both_resizing_paths_match_pillow(height, width):
    pixels = np.random.default_rng(height).integers(50, 200, (height, width, 3), np.uint8)
    transform = open_clip.image_transform(64, False, mean=(0,) * 3, std=(1 / 255,) * 3)
    expected = transform(Image.fromarray(pixels)).permute(1, 2, 0)
    frames = torch.from_numpy(pixels)[None]

    class InFloat(Resize):  # what a GPU runs
        def _interpolate(self, x, height, width):
            if x.dtype == torch.uint8:
                return self.in_float(x, height, width)
            return super()._interpolate(x, height, width)

    for resize in (Resize(64, 64), InFloat(64, 64)):
        assert (resize(frames)[0] - expected).abs().max() < 2.01


def test_a_drifted_probe_is_refused_and_nothing_is_added(extract, clips, store):
    extract(clips)
    (path,) = store.glob("features/*/probe.json")
    probe = json.loads(path.read_text())
    probe["values"][0][0] += 1
    probe["made_with"]["torch"] = "1.0"
    path.write_text(json.dumps(probe))
    write_video(clips / "new.mp4", seed=11)
    commits = list(store.glob("features/*/log/*"))
    with pytest.raises(StoreError, match=r"no longer gives.*torch was 1\.0"):
        extract(clips)
    assert list(store.glob("features/*/log/*")) == commits


def test_a_reduced_precision_that_misses_on_real_items_falls_back(extract, clips, store, tiny_clip):
    extract(clips, "clip_text", {"clip_text.model": tiny_clip})
    spec, compute = featcache.open(store)["clip_text"].spec, Compute(torch.device("cpu"))

    def load(compute):
        return teacher_of(spec).load(spec.weights, compute)

    def values(runner):
        return np.stack([output["values"] for output in runner.encode(CAPTIONS)])

    exact, coarse = values(load(compute.exact)), load(compute.exact)
    coarse.encode = lambda batch: [{"values": row} for row in exact.round(1)]
    lenient, strict = (AuditedRunner("test", coarse, load, compute, error) for error in (0.1, 1e-5))
    assert np.array_equal(values(lenient), exact.round(1))
    assert np.array_equal(values(strict), exact)


def test_weights_that_are_incomplete_or_swapped_are_refused(extract, clips, store, tmp_path):
    folder = tmp_path / "model"
    extract(clips, settings={"clip.model": save_clip_model(folder)})
    save_clip_model(folder, seed=1)
    with pytest.raises(FeatcacheError, match="not the file that this feature was defined with"):
        fetch(featcache.open(store)["clip"].spec.weights)
    config = folder / "open_clip_config.json"
    config.write_text(config.read_text().replace('"layers": 2', '"layers": 3'))
    with pytest.raises(InputError, match=r"lack visual\.transformer\.resblocks\.2"):
        extract(clips, settings={"clip.model": folder})


@pytest.mark.cuda
@pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
def test_a_gpu_gives_what_a_cpu_gives(tmp_path):
    opened = []
    for device in ("cpu", "cuda"):
        features, settings = "clip,whisper,clip_speech", {"whisper.model": "base"}
        featcache.extract(DEMO, tmp_path / device, features, settings=settings, device=device)
        opened.append(featcache.open(tmp_path / device))
    cpu, gpu = opened
    assert worst_error(gpu["clip"].take(cpu.ids), cpu["clip"].take(cpu.ids)) < 1e-3
    assert "Goddard Space Flight Center" in gpu["whisper"]["nasa_13013.mp4"].text
