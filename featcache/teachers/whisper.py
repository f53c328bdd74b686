"""`whisper`: a transcript with its language and timed segments, or `no_speech`."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Literal

import numpy as np
from pydantic import field_validator

from featcache.backbones.checkpoints import Resolver
from featcache.backbones.speech_windows import SAMPLE_RATE, SpeechWindows, Window, vad_file
from featcache.backbones.whisper_files import full_name, locate_whisper
from featcache.errors import InputError, unknown
from featcache.features.fingerprints import digest_file
from featcache.features.outcomes import Outcome, Status
from featcache.features.spec import Checkpoint, Kind
from featcache.features.values import Array, Fields, Segment, Transcript
from featcache.media.requests import Sound
from featcache.teachers.base import (
    Assurance,
    Cost,
    Location,
    Reads,
    Runner,
    Splitter,
    Teacher,
    TeacherSettings,
    Unit,
    transformer_flops,
)

if TYPE_CHECKING:
    from featcache.backbones.compute import Compute
    from featcache.backbones.transcription import Heard


class WhisperSettings(TeacherSettings):
    model: Location = "small"
    language: str = "auto"
    task: Literal["transcribe", "translate"] = "transcribe"
    vad: bool = True

    _full_name = field_validator("model")(full_name)


class Whisper(Teacher[WhisperSettings]):
    settings_type = WhisperSettings

    @property
    def reads(self) -> Reads:
        return Reads(sample_rate=SAMPLE_RATE)

    @property
    def kind(self) -> Kind:
        return "transcript"

    def checkpoint(self, resolver: Resolver) -> Checkpoint:
        checkpoint = resolver.resolve("whisper", self.settings.model, locate_whisper)
        languages = ["auto", *(checkpoint.config["languages"] or ["en"])]
        if self.settings.language not in languages:
            raise InputError(unknown("Whisper language", self.settings.language, languages))
        return checkpoint

    def versions(self) -> dict[str, str]:
        detector = {"speech detector": digest_file(vad_file()).hex()} if self.settings.vad else {}
        return super().versions() | detector

    def assurance(self, checkpoint: Checkpoint, device_type: str) -> Assurance:
        return "measured"  # on the probe's logits at every load; transcripts have no cosine

    def cost(self, checkpoint: Checkpoint, audio_seconds: float) -> Cost:
        config, windows = checkpoint.config, math.ceil(audio_seconds / 30)
        encoder = transformer_flops(1500, config["encoder_layers"], config["d_model"])
        return Cost(40 * audio_seconds, windows * encoder * 2)  # decoding takes about as long again

    def load(self, checkpoint: Checkpoint, compute: "Compute") -> Runner:
        return _WhisperRunner(checkpoint, compute, self.settings)


class _WindowSplitter(Splitter):
    def __init__(self, use_vad: bool) -> None:
        self._use_vad = use_vad
        self._windows: SpeechWindows | None = None

    def feed(self, piece: Sound) -> Iterable[Unit]:
        self._windows = self._windows or SpeechWindows(piece.start_seconds, self._use_vad)
        return map(_unit, self._windows.feed(piece.samples))

    def finish(self) -> Iterable[Unit]:
        return map(_unit, self._windows.finish() if self._windows else ())


def _unit(window: Window) -> Unit:
    return Unit(window, window.samples.nbytes)


class _WhisperRunner(Runner):
    def __init__(
        self, checkpoint: Checkpoint, compute: "Compute", settings: WhisperSettings
    ) -> None:
        from featcache.backbones import transcription, whisper

        self._model, self._settings = whisper.Whisper(checkpoint, compute), settings
        self._transcribe = transcription.Transcriber(self._model, settings.language, settings.task)
        config = checkpoint.config
        keys_bytes = (
            config["decoder_layers"] * 2 * 1500 * config["d_model"] * compute.dtype.itemsize
        )
        on_cpu = int(np.clip(2**28 // keys_bytes, 1, 8))
        self.batch_size = on_cpu if compute.device.type == "cpu" else 48

    def splitter(self) -> Splitter:
        return _WindowSplitter(self._settings.vad)

    def encode(self, batch: Sequence[Window]) -> Sequence["Heard"]:
        return self._transcribe(batch)

    def combine(self, outputs: list["Heard"], notes: list[None]) -> Fields | Outcome:
        spoken = [utterance for heard in outputs for utterance in heard.utterances]
        if not outputs:
            return Outcome(Status.NO_SPEECH, "no voice was detected")
        if not spoken:
            score = min(heard.no_speech_probability for heard in outputs)
            reason = f"Whisper found no credible words (no-speech probability {score:.2f})"
            return Outcome(Status.NO_SPEECH, reason)
        hundredths: Counter[str] = Counter()
        for (start, end, _), language in spoken:
            hundredths[language] += round(100 * (end - start))
        # Whisper's text brings its own spaces, in the scripts that have them.
        text = "".join(segment.text for segment, _ in spoken).strip()
        segments = tuple(
            Segment(round(max(start, 0.0), 2), round(max(end, 0.0), 2), words.strip())
            for (start, end, words), _ in spoken
        )
        return Transcript(text, hundredths.most_common(1)[0][0], segments).fields()

    def probe(self) -> Array:
        """Teacher-forced logits for two seconds of a rising buzz."""
        time = np.arange(2 * SAMPLE_RATE) / SAMPLE_RATE
        buzz = sum(np.sin(2 * np.pi * k * (110 + 20 * time) * time) / k for k in range(1, 20))
        memory = self._model.listen([0.2 * buzz * np.sin(2 * np.pi * time) ** 2], len(time))
        config = self._model.config
        tokens = [config["decoder_start_token_id"], config["no_timestamps_token_id"], 264, 287]
        logits = [self._model.step([token], memory)[0, ::16].cpu().numpy() for token in tokens]
        return np.stack(logits)
