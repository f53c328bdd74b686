"""The openai-whisper engine, on real Whisper base."""

import dataclasses
import shutil

import numpy as np
import pytest
import torch
import whisper

import featcache
from featcache.backbones.speech_windows import Window
from featcache.backbones.whisper_reference import ReferenceWhisper
from featcache.errors import InputError
from featcache.media import read_audio
from tests.conftest import DEMO
from tests.making import write_wav


@pytest.fixture(autouse=True)
def one_thread():
    """On a busy machine, threads that wait for one another make this ten times slower."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


@pytest.fixture(scope="module")
def reference(demo_store):
    weights = featcache.open(demo_store)["whisper"].spec.weights
    return ReferenceWhisper(weights, torch.device("cpu"), "auto", "transcribe")


@torch.inference_mode()
def test_we_note_the_tokens_that_the_package_decodes(reference):
    samples = read_audio(DEMO / "nasa_13013.mp4").samples[:66000]
    (decoded,) = reference.decode([Window(samples, 0, ((0, 4),))])
    mel = whisper.log_mel_spectrogram(whisper.pad_or_trim(samples.copy()))
    theirs = whisper.decode(reference.model, mel, fp16=False)
    assert "".join(reference.text(p.tokens) for p in decoded.phrases).strip() == theirs.text
    assert (decoded.language, decoded.no_speech_probability) == ("en", theirs.no_speech_prob)


def test_a_pt_file_agrees_with_the_default_engine_and_invents_nothing(
    reference, demo_store, extract, store, tmp_path
):
    state = {name: tensor.half() for name, tensor in reference.model.state_dict().items()}
    dims = dataclasses.asdict(reference.model.dims)
    torch.save({"dims": dims, "model_state_dict": state}, tmp_path / "mine.pt")
    write_wav(tmp_path / "media/silence.wav", np.zeros(48000))
    shutil.copy(DEMO / "friday.mp4", tmp_path / "media")
    settings = {"whisper.model": tmp_path / "mine.pt", "whisper.vad": False}
    extract(tmp_path / "media", "whisper", settings)
    heard = featcache.open(store)["whisper"]
    assert heard.spec.settings["engine"] == "openai-whisper"
    assert heard.status("silence.wav") == "no_speech" and "credible" in heard.reason("silence.wav")
    (jewels,) = [s for s in heard["friday.mp4"].segments if "crown jewels" in s.text]
    assert 3 < jewels.start_seconds < 5.5 < jewels.end_seconds < 6.3
    with pytest.raises(InputError, match="Unknown Whisper language 'yue'"):
        extract(tmp_path / "media", "whisper", settings | {"whisper.language": "yue"})


class Touch:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


def test_a_file_that_is_not_plain_whisper_weights_is_refused(extract, tmp_path):
    path, sizes = tmp_path / "mine.pt", dataclasses.fields(whisper.ModelDimensions)
    dims = {size.name: 4 for size in sizes}
    for content, message in [
        ({"dims": dims, "model_state_dict": Touch(tmp_path / "ran")}, "never loaded"),
        ({"weight": torch.ones(1)}, "lacks 'dims'"),
        ({"dims": dims, "model_state_dict": {}}, "Missing key"),
    ]:
        torch.save(content, path)
        with pytest.raises(InputError, match=message):
            extract(DEMO, "whisper", {"whisper.model": path})
    assert not (tmp_path / "ran").exists()
    path.write_bytes(path.read_bytes()[:100])
    with pytest.raises(InputError, match="not a checkpoint of openai-whisper"):
        extract(DEMO, "whisper", {"whisper.model": path})
