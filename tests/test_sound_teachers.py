"""AST and CLAP against transformers' own extractors and forward passes, on random weights."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers as hf
from hypothesis import given
from hypothesis import strategies as st
from transformers.audio_utils import spectrogram

import featcache
from featcache import InputError
from featcache.features.values import unit_length
from featcache.media import read_audio
from featcache.media.requests import Sound
from featcache.teachers.sound import Windows, count_windows
from tests.conftest import DEMO
from tests.making import noise, write_wav
from tests.models.audio import save_clap

CAPTIONS = ["a dog barks", "Ça coûte 3 € 🎬", "rain " * 60, "x"]


@pytest.fixture
def run(store, tmp_path):
    def extracted(teacher, model, source=None, **settings):
        settings = {teacher: {"model": model, "precision": "exact", **settings}}
        featcache.extract(source or tmp_path / "sounds", store, teacher, settings=settings)
        return featcache.open(store)[teacher]

    return extracted


@pytest.fixture
def sounds(tmp_path):
    """By seconds, at 48 kHz."""
    return {
        f"{seconds}.wav": write_wav(
            tmp_path / f"sounds/{seconds}.wav", noise(seconds, 48000), 48000
        )
        for seconds in (3, 10.2, 23)
    }


def windows_of(path, rate):
    """With the seconds that each adds."""
    samples, size = read_audio(path, rate).samples, 10 * rate
    if len(samples) < 2 * size:
        return [samples], [1]
    return [samples[:size], samples[size : 2 * size], samples[-size:]], [10, 10, 3]


def close(ours, theirs, within=3e-3):
    return (
        ours.shape == theirs.shape and np.abs(ours - theirs).max() < within * np.abs(theirs).max()
    )


@torch.inference_mode()
def test_ast_matches_transformers_in_every_window(run, sounds, tiny):
    model, extractor = (
        kind.from_pretrained(tiny("ast")) for kind in (hf.ASTModel, hf.ASTFeatureExtractor)
    )
    pooled, windows, tokens = (
        run("ast", tiny("ast"), output=output) for output in ("pooled", "windows", "tokens")
    )
    for name, path in sounds.items():
        clips, weights = windows_of(path, 16000)
        output = model(**extractor(clips, sampling_rate=16000, return_tensors="pt"))
        assert close(tokens[name], output.last_hidden_state.numpy())
        assert close(windows[name], output.pooler_output.numpy())
        assert close(pooled[name], np.average(output.pooler_output, 0, weights))
    assert windows.times_seconds("23.wav").tolist() == [0, 10, 13]
    assert windows.fields("10.2.wav")["end_seconds"].tolist() == [10.2]


@torch.inference_mode()
def test_the_whole_track_filterbank_is_saves(run, sounds, tiny, tmp_path):
    model, extractor = hf.ASTModel.from_pretrained(tiny("ast")), hf.ASTFeatureExtractor()
    norm, model.layernorm = model.layernorm, torch.nn.Identity()

    def tokens(mel):
        (states,) = model(torch.from_numpy(mel)[None].float()).last_hidden_state
        return norm(torch.cat([states[:2].mean(0, keepdim=True), states[2:]])).numpy()

    sounds["40.wav"] = write_wav(tmp_path / "sounds/40.wav", noise(40))  # its frames leave gaps
    write_wav(tmp_path / "sounds/click.wav", noise(1023 / 16000))
    ours = run("ast", tiny("ast"), filterbank="whole_track", output="tokens")
    for name, path in sounds.items():
        samples = np.rint(read_audio(path).samples * 2**15) / 2**15
        mel = spectrogram(
            *(samples - samples.mean(), extractor.window, 400, len(samples) // 1024, 512, 2.0),
            center=False,
            preemphasis=0.97,
            mel_filters=extractor.mel_filters,
            log_mel="log",
            mel_floor=np.finfo("f4").eps,
            remove_dc_offset=True,
        ).T[:1024]
        mel = (np.pad(mel, [(0, 1024 - len(mel)), (0, 0)]) + 5.118) / (2 * 3.2527153)
        assert close(ours[name], tokens(mel))
    assert ours.take(sounds).shape == (4, 1213, 32)
    assert ours.status("click.wav") == "no_audio"
    assert close(ours.constants["absent_values"], tokens(np.zeros((1024, 128))), 1e-4)


@pytest.mark.parametrize("fused", [False, True])
@torch.inference_mode()
def test_clap_matches_transformers_in_every_window(run, sounds, tmp_path, fused):
    folder = save_clap(tmp_path / "model", fused=fused)
    model, extractor = (k.from_pretrained(folder) for k in (hf.ClapModel, hf.ClapFeatureExtractor))
    pooled, windows, tokens = (
        run("clap", folder, output=output) for output in ("pooled", "windows", "tokens")
    )
    for name, path in sounds.items():
        clips, weights = windows_of(path, 48000)
        inputs = extractor([c[:480000] for c in clips], sampling_rate=48000, return_tensors="pt")
        output = model.get_audio_features(inputs["input_features"], inputs["is_longer"] & False)
        assert close(windows[name], output.pooler_output.numpy(), 1e-3)
        assert close(pooled[name], unit_length(np.average(output.pooler_output, 0, weights)), 1e-3)
        assert close(tokens[name], output.last_hidden_state.flatten(2).mT.numpy())
    assert not close(pooled["3.wav"], pooled["23.wav"], 3e-3)


@pytest.mark.parametrize("layout", ["current", "older"])
@torch.inference_mode()
def test_clap_text_matches_transformers(run, tiny, tmp_path, layout):
    folder = Path(shutil.copytree(tiny("clap"), tmp_path / "model"))
    model, tokenizer = (k.from_pretrained(folder) for k in (hf.ClapModel, hf.AutoTokenizer))
    if layout == "older":  # as on the hub: a pickle, split tokenizer files, defaults left out
        torch.save(model.state_dict(), folder / "pytorch_model.bin")
        tokenizer.backend_tokenizer.model.save(str(folder))
        hf.ClapFeatureExtractor.from_pretrained(folder).save_pretrained(folder)
        config = json.loads((folder / "config.json").read_text())
        del config["text_config"]["layer_norm_eps"], config["text_config"]["pad_token_id"]
        (folder / "config.json").write_text(json.dumps(config))
        for name in ("model.safetensors", "tokenizer.json", "processor_config.json"):
            (folder / name).unlink()
    texts = [text.strip() for text in CAPTIONS] + ["<pad> is </s> text"]
    (tmp_path / "m.jsonl").write_text(json.dumps({"id": "x", "caption": texts}))
    options = {"truncation": True, "max_length": 77, "split_special_tokens": True}
    inputs = tokenizer(texts, padding=True, return_tensors="pt", **options)
    expected = model.get_text_features(**inputs).pooler_output.numpy()
    assert close(run("clap_text", folder, tmp_path / "m.jsonl")["x"], expected, 1e-3)


def test_a_model_of_another_kind_or_activation_is_refused(run, sounds, tiny, tmp_path):
    with pytest.raises(InputError, match="is not an AST model"):
        run("ast", tiny("clap"))
    config = Path(shutil.copytree(tiny("ast"), tmp_path / "model"), "config.json")
    config.write_text(config.read_text().replace('"gelu"', '"relu"'))
    with pytest.raises(InputError, match="hidden_act 'relu'"):
        run("ast", config.parent)


@given(st.integers(1, 4000), st.integers(1, 700))
def test_windows_cover_a_track_once_however_it_arrives(length, block):
    samples, splitter = np.arange(length, dtype="f4"), Windows(np.asarray, 1)
    blocks = [Sound(samples[at : at + block], 100, 7 + at / 100) for at in range(0, length, block)]
    units = [unit for piece in blocks for unit in splitter.feed(piece)] + list(splitter.finish())
    new = [unit.data[-round(100 * unit.note.weight) :] for unit in units]
    assert np.array_equal(np.concatenate(new), samples)
    assert len(units) == count_windows(length / 100)
    for unit in units:
        assert min(length, 1000) <= len(unit.data) <= 1025
        assert unit.note.start_seconds == pytest.approx(7 + unit.data[0] / 100)


@pytest.mark.real_weights
def test_real_ast_hears_speech_in_a_dialogue(real_weights, store):
    name = real_weights("MIT/ast-finetuned-audioset-10-10-0.4593")
    featcache.extract(DEMO, store, "ast")
    model = hf.ASTForAudioClassification.from_pretrained(name)
    logits = model.classifier(
        torch.from_numpy(featcache.open(store)["ast"]["friday.mp4"])[None].float()
    )
    assert model.config.id2label[int(logits.argmax())] == "Speech"


@pytest.mark.real_weights
def test_real_clap_tells_speech_from_a_tone(real_weights, store, tmp_path):
    real_weights("laion/clap-htsat-unfused")
    write_wav(tmp_path / "tone.wav", np.sin(np.arange(80000) * 0.4) / 2)
    (tmp_path / "m.csv").write_text(
        f"id,path,caption\na,{DEMO}/friday.mp4,people are talking\nb,tone.wav,a long beep\n"
    )
    featcache.extract(tmp_path / "m.csv", store, "clap,clap_text")
    data = featcache.open(store)
    scores = data["clap"].take("a") @ np.vstack(data["clap_text"].take(["a", "b"])).T
    assert scores[0, 0] > scores[0, 1]
    assert (
        data["clap"]["b"] @ data["clap_text"]["b"][0]
        > data["clap"]["b"] @ data["clap_text"]["a"][0]
    )
