"""Real Whisper base throughout."""

import csv
import re
import tracemalloc
from dataclasses import replace

import jiwer
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from transformers import WhisperForConditionalGeneration, WhisperProcessor

import featcache
from featcache.backbones.compute import Compute
from featcache.backbones.speech_windows import SpeechWindows, Window
from featcache.backbones.whisper import Whisper
from featcache.backbones.whisper_decoding import GreedyDecoder, repeated_tail
from featcache.extraction.lanes import Lanes
from featcache.features.values import Segment, Transcript
from featcache.media import read_audio
from featcache.media.decode import decode
from featcache.media.requests import Request, Sound
from featcache.teachers import teacher_of
from featcache.teachers.base import Given
from tests.conftest import DEMO
from tests.making import tone, write_audio, write_wav

BASE = {"whisper.model": "base"}
CPU = Compute(torch.device("cpu"))


def speech(name="nasa_13013.mp4"):
    return read_audio(DEMO / name).samples


def words(text):
    return " ".join(re.findall(r"[\w']+", text.lower()))


def test_speech_keeps_its_language_and_times_and_other_sound_has_no_text(demo_store):
    data = featcache.open(demo_store)
    transcript = data["whisper"]["friday.mp4"]
    assert transcript.language == "en"
    assert transcript.text == " ".join(segment.text for segment in transcript.segments)
    (jewels,) = [segment for segment in transcript.segments if "crown jewels" in segment.text]
    assert 3 < jewels.start_seconds < 5.5 < jewels.end_seconds < 6.3
    for name in ("flower.webm", "big_buck_bunny_small.mp4", "tears_of_steel.webm"):
        assert data["whisper"].status(name) == data["clip_speech"].status(name) == "no_speech"


@torch.inference_mode()
def test_our_network_and_decoding_match_transformers(demo_store):
    samples, model = speech(), Whisper(featcache.open(demo_store)["whisper"].spec.weights, CPU)
    theirs = WhisperForConditionalGeneration.from_pretrained("openai/whisper-base").eval()
    processor = WhisperProcessor.from_pretrained("openai/whisper-base")
    mel = processor(samples, sampling_rate=16000, return_tensors="pt").input_features
    tokens, memory = [50258, 50259, 50359, 50364, 639, 307], model.listen([samples])
    ours = torch.cat([model.step([token], memory) for token in tokens])
    expected = theirs(mel, decoder_input_ids=torch.tensor([tokens])).logits[0]
    assert torch.allclose(ours.log_softmax(-1), expected.log_softmax(-1), atol=5e-3)

    (decoded,) = GreedyDecoder(model, "auto", "transcribe")([Window(samples, 0, ((0, 13),))])
    generated = theirs.generate(mel, language="en", task="transcribe", return_timestamps=True)
    text = "".join(model.text(phrase.tokens) for phrase in decoded.phrases)
    assert text.strip() == processor.decode(generated[0], skip_special_tokens=True).strip()


@torch.inference_mode()
def test_a_window_gives_the_same_tokens_alone_and_in_a_batch(demo_store):
    model = Whisper(featcache.open(demo_store)["whisper"].spec.weights, CPU.fastest)
    decode = GreedyDecoder(model, "auto", "transcribe")
    clips = [speech("friday.mp4"), *(speech()[n * 20000 :][: 40000 + n * 9000] for n in range(7))]
    windows = [Window(clip, 0, ((0, len(clip) / 16000),)) for clip in clips]
    with Lanes.on(CPU.device).sharing_threads():
        together, alone = decode(windows), [decode([window])[0] for window in windows]
    assert all(decoded.phrases for decoded in together)
    assert [decoded.phrases for decoded in together] == [decoded.phrases for decoded in alone]


def test_a_sentence_that_is_really_repeated_is_kept(extract, store, tmp_path):
    write_wav(tmp_path / "drill/a.wav", np.pad(speech()[:66000], (0, 8000)), repeats=5)
    extract(tmp_path / "drill", "whisper", BASE)
    transcript = featcache.open(store)["whisper"]["a.wav"]
    assert transcript.segments[0].start_seconds < 1
    assert 4 <= transcript.text.count("optical") <= 5


def test_logits_that_are_not_finite_stop_the_run(extract, store, tmp_path, monkeypatch):
    write_wav(tmp_path / "talk/a.wav", speech())
    listen = Whisper.listen

    def overflowing(self, clips, *probe):
        memory = listen(self, clips, *probe)
        return memory if probe else replace(memory, audio=memory.audio * np.nan)

    monkeypatch.setattr(Whisper, "listen", overflowing)
    with pytest.raises(featcache.FeatcacheError, match="not finite"):
        extract(tmp_path / "talk", "whisper", BASE)
    assert featcache.open(store)["whisper"].status("a.wav") == "pending"


def test_silence_noise_and_music_get_no_text(extract, store, tmp_path):
    random = np.random.default_rng(0)
    notes = [220 * 2 ** (step / 12) for step in random.choice([0, 2, 4, 5, 7, 9, 12], 40)]
    fading = np.exp(-np.linspace(0, 3, 4800))
    sounds = {
        "silence": np.zeros(160000),
        "noise": random.normal(0, 0.1, 160000),
        "melody": np.concatenate([tone(0.3, hertz=note) for note in notes]),
        "chords": np.concatenate(
            [sum(tone(0.3, hertz=note * k) / k for k in (1, 1.5, 2, 3)) * fading for note in notes]
        ),
        "click": np.ones(100),
    }
    for name, samples in sounds.items():
        write_wav(tmp_path / f"sounds/{name}.wav", samples)
    extract(tmp_path / "sounds", "whisper", BASE)
    data = featcache.open(store)
    assert {data["whisper"].status(item) for item in data.ids} == {"no_speech"}


def test_real_sounds_get_no_text_and_real_speech_few_errors(extract, store, test_data):
    extract(test_data / "data/esc10", "whisper", BASE)
    sounds = featcache.open(store, "esc10")
    assert len(sounds) == 50 and [item for item in sounds.ids if item in sounds["whisper"]] == []
    extract(test_data / "data/librispeech", "whisper", BASE)
    heard = featcache.open(store, "librispeech")["whisper"]
    with (test_data / "data/librispeech/transcripts.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert (
        jiwer.wer([r["text"] for r in rows], [words(heard[r["id"] + ".flac"].text) for r in rows])
        < 0.13
    )


def test_long_sound_is_transcribed_to_its_end_at_true_times(extract, store, tmp_path):
    sentence, starts = speech(), [5, 18, 31, 44, 100, 170]
    samples = np.zeros(190 * 16000, np.float32)
    for start in starts:
        samples[start * 16000 :][: len(sentence)] = sentence
    write_wav(tmp_path / "long.wav", samples)
    (tmp_path / "m.csv").write_text("id,path,start,end\nwhole,long.wav,,\nspan,long.wav,90,120\n")
    extract(tmp_path / "m.csv", "whisper", BASE)
    whisper = featcache.open(store)["whisper"]
    openings = [
        s.start_seconds for s in whisper["whole"].segments if s.text.startswith("This is the")
    ]
    assert openings == pytest.approx(starts, abs=1.5)
    assert whisper["whole"].text.count("Maryland") == len(starts)
    assert whisper["span"].segments[0].start_seconds == pytest.approx(100, abs=1)


def test_an_hour_of_sound_streams_through_in_the_memory_of_two_minutes(tmp_path):
    def peak_bytes(minutes):
        path = write_wav(tmp_path / "a.wav", tone(60, 8000), 8000, repeats=minutes)
        windows, seconds = SpeechWindows(0, use_vad=False), 0
        tracemalloc.start()
        for piece in decode(Request(str(path), sample_rates=(16000,))):
            ready = windows.feed(piece.samples) if isinstance(piece, Sound) else windows.finish()
            seconds += sum(window.seconds for window in ready)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert seconds == pytest.approx(60 * minutes, abs=0.25)
        return peak

    assert peak_bytes(60) < 1.2 * peak_bytes(2)


def test_damage_reaches_the_features_derived_from_it(extract, store, tmp_path, tiny_clip):
    (tmp_path / "cut").mkdir()
    for name, samples in (("talk", speech()), ("hum", tone(13))):
        path = write_audio(tmp_path / f"cut/{name}.flac", samples, "flac")
        path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    extract(tmp_path / "cut", "clip_speech", BASE | {"clip_speech.model": tiny_clip})
    data = featcache.open(store)
    for feature in (data["whisper"], data["clip_speech"]):
        assert (feature.status("talk.flac"), feature.status("hum.flac")) == (
            "damaged",
            "unreadable",
        )
    assert data["clip_speech"]["talk.flac"].shape == (32,)


def test_no_word_of_a_long_transcript_is_cut_from_clip_speech(demo_store):
    spec = featcache.open(demo_store)["clip_speech"].spec
    runner = teacher_of(spec).load(spec.weights, CPU.reference)
    texts = ["short one.", " ".join(f"word{n}" for n in range(120)), "猫" * 200, "the end."]
    transcript = Transcript(" ".join(texts), "en", tuple(Segment(0, 1, text) for text in texts))
    passages = [unit.data for unit in runner.feed(Given(features={"whisper": transcript}))]
    assert max(map(runner.tower.count_tokens, passages)) <= 75
    assert "".join(passages).replace(" ", "") == "".join(texts).replace(" ", "")


@given(st.integers(0, 100), st.integers(1, 40))
def test_a_loop_is_caught_and_varied_speech_is_not(lead, period):
    varied, phrase = list(range(1000, 1000 + lead)), list(range(period))
    assert repeated_tail(varied + phrase * 2) is None
    assert repeated_tail(varied + phrase * 18).length >= max(18, 3 * period)
