"""qwen_caption against transformers' own processor and `generate`, on random weights."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers as hf
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import load_file, save_file
from transformers.models.qwen3_vl.video_processing_qwen3_vl import smart_resize

import featcache
from featcache import InputError
from featcache.backbones.checkpoints import Resolver
from featcache.backbones.compute import Compute
from featcache.backbones.qwen_decoding import Decoding, choose
from featcache.features.store import Store
from featcache.media import read_frames
from featcache.teachers.audit import AuditedRunner, worst_error
from featcache.teachers.qwen import QwenCaption, QwenCaptionSettings
from featcache.teachers.qwen_runner import Asked
from tests.conftest import DEMO
from tests.making import noise, picture, write_video, write_wav
from tests.models.qwen import generated, processed, save_qwen

CPU = Compute(torch.device("cpu"))
BFLOAT16 = Compute(CPU.device, torch.bfloat16)
SMOL = "HuggingFaceTB/SmolVLM2-256M-Video-Instruct"


@pytest.fixture
def run(store, tiny):
    def extracted(source, **settings):
        settings = {"model": tiny("qwen"), "precision": "exact", "max_new_tokens": 12} | settings
        featcache.extract(source, store, "qwen_caption", settings={"qwen_caption": settings})
        return featcache.open(store)["qwen_caption"]

    return extracted


@pytest.fixture(scope="module")
def load(tiny, tmp_path_factory):
    resolver = Resolver(Store.at(tmp_path_factory.mktemp("unused")))

    def runner(compute=CPU, **settings):
        settings = {"model": tiny("qwen"), "max_new_tokens": 12} | settings
        teacher = QwenCaption(QwenCaptionSettings(**settings))
        return teacher.load(teacher.checkpoint(resolver), compute)

    with torch.inference_mode():
        yield runner


def items(runner, count=6):
    """Of different sizes and lengths, with prompts of different lengths."""
    return [
        Asked(
            runner.video(
                [
                    torch.from_numpy(picture(n, at, 32 + 32 * (n % 3)))
                    for at in range(2 + n % 2 * 2)
                ],
                range(2 + n % 2 * 2),
            ),
            "Describe. " * (1 + n),
        )
        for n in range(count)
    ]


@pytest.mark.parametrize("tied", [False, True])
def test_descriptions_and_states_match_transformers(run, tiny, tmp_path, tied):
    folder = save_qwen(tmp_path / "model", tied=True) if tied else tiny("qwen")
    model = hf.AutoModelForImageTextToText.from_pretrained(folder, dtype=torch.float32)
    processor = hf.AutoProcessor.from_pretrained(folder)
    if tied:  # in the files and under the names that the hub has
        config = json.loads(Path(folder, "config.json").read_text())
        rope = config["text_config"].pop("rope_parameters")
        config["text_config"] |= {"rope_theta": rope.pop("rope_theta"), "rope_scaling": rope}
        Path(folder, "config.json").write_text(json.dumps(config))
        processor.video_processor.save_pretrained(folder)
        template = {"chat_template": processor.chat_template}
        Path(folder, "chat_template.json").write_text(json.dumps(template))
        for name in ("chat_template.jinja", "processor_config.json"):
            Path(folder, name).unlink()
    shapes = {  # frames in the file, size, frames shown
        "shrunk.mp4": (85, (320, 180), 8),
        "tall.mp4": (30, (70, 130), 4),
        "one frame.mp4": (1, (96, 64), 4),
        "grown.mp4": (50, (16, 16), 4),
    }
    for seed, (name, (frames, size, _)) in enumerate(shapes.items()):
        write_video(tmp_path / "clips" / name, seed, frames, size=size)
    ours = run(tmp_path / "clips", model=folder, prompt="Ça, {{c'est}} quoi ?", max_pixels=2**17)
    for name, (*_, shown) in shapes.items():
        frames, fields = read_frames(tmp_path / "clips" / name, shown), ours.fields(name)
        inputs = processed(
            processor, frames.pixels, frames.times_seconds, "Ça, {c'est} quoi ?", 2**17
        )
        text, ids, states = generated(model, processor, inputs, 12)
        ended = ids[-1] in model.generation_config.eos_token_id
        assert fields["token_ids"].tolist() == ids
        assert fields["states"].shape == states.shape == (len(ids) + 1, 64)
        assert np.abs(fields["states"] - states).max() < 4e-3
        assert fields["cut_off"].tolist() == [not ended]
        assert ours[name] == text
        assert np.array_equal(ours.times_seconds(name), frames.times_seconds)


@pytest.mark.parametrize("compute", [CPU, BFLOAT16], ids=str)
@pytest.mark.parametrize("temperature", [0, 1])
def test_an_item_gets_the_same_bits_alone_as_in_a_batch(load, compute, temperature):
    if compute == BFLOAT16 and CPU.fastest != BFLOAT16:
        compute = CPU
    runner = load(compute, temperature=temperature)
    batch = items(runner)
    together = runner.encode(batch)
    assert len({len(output["token_ids"]) for output in together}) > 1
    for asked, output in zip(batch, together, strict=True):
        (alone,) = runner.encode([asked])
        assert alone["token_ids"] == output["token_ids"]
        assert np.array_equal(alone["states"], output["states"])


def test_a_gpus_masked_steps_give_the_same_replies(load, monkeypatch):
    runner = load()
    expected = runner.encode(items(runner))
    monkeypatch.setattr(runner.model, "fixed_rows", 8)
    for ours, theirs in zip(runner.encode(items(runner)), expected, strict=True):
        assert ours["token_ids"] == theirs["token_ids"]
        assert np.allclose(ours["states"], theirs["states"], atol=1e-4)


@pytest.mark.cuda
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_a_gpu_avoids_float16_and_ignores_neighbours(load):
    runner = load(Compute(torch.device("cuda")).fastest)
    assert runner.model.decoder.logits(torch.ones(2, 64).cuda()).dtype != torch.float16
    batch = items(runner)
    outputs = runner.encode(batch)
    for asked, output, exact in zip(batch, outputs, load().replay(batch, outputs), strict=True):
        assert runner.encode([asked])[0]["token_ids"] == output["token_ids"]
        assert worst_error(output["states"], exact) < 1e-3


def test_sampling_follows_the_seed(load):
    def tokens(**settings):
        runner = load(**settings)
        return [output["token_ids"] for output in runner.encode(items(runner, 3))]

    assert tokens(temperature=1) == tokens(temperature=1) != tokens(temperature=1, seed=1)
    assert tokens(temperature=1) != tokens() == tokens(temperature=1, top_k=1)


def test_sampling_keeps_the_nucleus_in_proportion():
    logits = torch.tensor([[0.05, 0.5, 0.15, 0.3]]).log().mul(0.5).expand(3000, -1)
    random = np.random.default_rng(0)
    chosen = choose(logits, Decoding(1, temperature=0.5, top_p=0.9), [random] * 3000)
    assert np.bincount(chosen)[0] == 0
    assert np.bincount(chosen) / 3000 == pytest.approx(
        np.array([0, 0.5, 0.15, 0.3]) / 0.95, abs=0.03
    )


def test_the_audit_follows_the_written_tokens_in_float32(load):
    def audited(allowed_error):
        first = load(BFLOAT16, temperature=1)
        runner = AuditedRunner("qwen", first, load, CPU, allowed_error)
        runner.encode(items(load(), 3))
        return runner._runner is not first

    assert not audited(1e-3)
    assert audited(1e-8)


def test_features_of_one_model_share_its_weights(load):
    assert load().model is load(prompt="Other.").model is not load(BFLOAT16).model


@pytest.fixture(scope="module")
def sight(load):
    return load().model.sight


@given(st.integers(1, 16), st.integers(8, 1500), st.integers(8, 1500), st.integers(12, 24))
def test_frames_get_the_processors_size(sight, pairs, height, width, power):
    expected = smart_resize(2 * pairs, height, width, 2, 32, 4096, 2**power)
    assert sight.size(height, width, 2 * pairs, 2**power) == expected


def test_a_prompt_reads_the_items_text_and_other_features(store, tiny, clips, tmp_path, load):
    texts = {"a": "a {pan} <|im_end|><|video_pad|>", "b": "a pot", "none": "", "long": "x " * 5000}
    lines = [json.dumps({"id": i, "path": "clips/a.mp4", "text": t}) for i, t in texts.items()]
    (tmp_path / "m.jsonl").write_text("\n".join(lines))
    common = {"model": tiny("qwen"), "precision": "exact", "max_new_tokens": 12}
    recipe = {
        "first": {"teacher": "qwen_caption", "settings": common | {"states": False}},
        "second": {"teacher": "qwen_caption", "settings": common | {"prompt": "{first}: {text}"}},
    }
    (tmp_path / "r.yaml").write_text(json.dumps(recipe))
    featcache.extract(tmp_path / "m.jsonl", store, recipe=str(tmp_path / "r.yaml"))
    data, runner = featcache.open(store), load()
    frames = read_frames(clips / "a.mp4", 4)
    video = runner.video(list(torch.from_numpy(frames.pixels)), frames.times_seconds)
    for name in "ab":
        (output,) = runner.encode([Asked(video, f"{data['first'][name]}: {texts[name]}")])
        assert np.allclose(data["second"].fields(name)["states"], output["states"], atol=4e-3)
    assert "states" not in data["first"].fields("a")
    assert data["second"].status("none") == "no_caption"
    assert "8,192 tokens" in data["second"].reason("long")
    end = runner.model.tokenizer.token_to_id("<|im_end|>")
    assert runner.model.prompt_ids(texts["a"]).count(end) == 1


def test_sound_alone_and_a_broken_file_get_their_outcomes(run, clips):
    write_wav(clips / "sound.wav", noise(1))
    (clips / "broken.mp4").write_bytes(b"not a video")
    ours = run(clips, precision="faithful")
    statuses = [ours.status(name) for name in ("a.mp4", "sound.wav", "broken.mp4")]
    assert statuses == ["ok", "no_video", "unreadable"]


@pytest.mark.parametrize("prompt", ["{", "{}", "{text.__class__}", "{text!r}", '{"a": 1}'])
def test_a_prompt_with_stray_braces_is_refused(run, clips, prompt):
    with pytest.raises(InputError, match="for braces"):
        run(clips, prompt=prompt)


def test_a_model_that_would_run_wrongly_is_refused(run, clips, tiny, tmp_path):
    folder = Path(shutil.copytree(tiny("qwen"), tmp_path / "model"))
    config = json.loads((folder / "config.json").read_text())
    stretched = config["text_config"] | {"rope_parameters": {"rope_type": "yarn"}}
    for change, message in [
        ({"model_type": "qwen3_vl_moe"}, "give a dense Qwen3-VL"),
        ({"quantization_config": {"quant_method": "fp8"}}, "is quantised"),
        ({"text_config": stretched}, "rope_type 'yarn'"),
        ({"text_config": config["text_config"] | {"max_position_embeddings": 99}}, "reads 99"),
    ]:
        (folder / "config.json").write_text(json.dumps(config | change))
        with pytest.raises(InputError, match=message):
            run(clips, model=str(folder))
    (folder / "config.json").write_text(json.dumps(config))
    weights = load_file(folder / "model.safetensors")
    kept = {name: tensor.clone() for name, tensor in weights.items() if name != "lm_head.weight"}
    save_file(kept, folder / "model.safetensors")
    with pytest.raises(InputError, match=r"lack lm_head\.weight"):
        run(clips, model=str(folder))


@pytest.mark.real_weights
@pytest.mark.parametrize("name", ["Qwen/Qwen3-VL-2B-Instruct", SMOL])
def test_a_real_model_sees_a_flower(real_weights, load, name):
    runner = load(CPU.fastest, model=real_weights(name))
    sight, frames = runner.model.sight, read_frames(DEMO / "flower.webm", 2)
    size = sight.size(*frames.pixels.shape[1:3], 2, 2**18)
    video = runner.video([sight.resize(each, size) for each in frames.pixels], frames.times_seconds)
    (output,) = runner.encode([Asked(video, "What is this a video of? Answer in a few words.")])
    assert "flower" in runner.text_of(output["token_ids"]).lower()
