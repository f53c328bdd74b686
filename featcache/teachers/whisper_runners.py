"""The two engines of `whisper`, which share its windows and its guards against invented text."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from featcache.backbones.speech_windows import SAMPLE_RATE, SpeechWindows, Window
from featcache.features.outcomes import Outcome, Status
from featcache.features.spec import Checkpoint
from featcache.features.values import Array, Fields, Segment, Transcript
from featcache.media.requests import Sound
from featcache.teachers.base import Runner, Splitter, Unit

if TYPE_CHECKING:
    from featcache.backbones.compute import Compute
    from featcache.backbones.transcription import Heard, Transcriber
    from featcache.teachers.whisper import WhisperSettings

_PROBE_WORDS = [264, 287]


def keys_bytes(config: dict[str, Any], itemsize: int) -> int:
    """What the decoder keeps of one window."""
    return int(config["decoder_layers"] * 2 * 1500 * config["d_model"] * itemsize)


def cpu_batch_size(config: dict[str, Any], itemsize: int) -> int:
    return int(np.clip(2**28 // keys_bytes(config, itemsize), 1, 8))


def _buzz() -> Array:
    """The probe: two seconds, rising."""
    time = np.arange(2 * SAMPLE_RATE) / SAMPLE_RATE
    buzz = sum(np.sin(2 * np.pi * k * (110 + 20 * time) * time) / k for k in range(1, 20))
    return np.asarray(0.2 * buzz * np.sin(2 * np.pi * time) ** 2)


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
    _settings: "WhisperSettings"
    _transcribe: "Transcriber"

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


class OwnRunner(_WhisperRunner):
    def __init__(
        self, checkpoint: Checkpoint, compute: "Compute", settings: "WhisperSettings"
    ) -> None:
        from featcache.backbones import transcription, whisper, whisper_decoding

        self._model, self._settings = whisper.Whisper(checkpoint, compute), settings
        decode = whisper_decoding.GreedyDecoder(self._model, settings.language, settings.task)
        self._transcribe = transcription.Transcriber(decode, self._model.text)
        on_cpu = cpu_batch_size(checkpoint.config, compute.dtype.itemsize)
        self.batch_size = on_cpu if compute.device.type == "cpu" else 48

    def probe(self) -> Array:
        """Teacher-forced logits."""
        memory, config = self._model.listen([_buzz()], 2 * SAMPLE_RATE), self._model.config
        tokens = [config["decoder_start_token_id"], config["no_timestamps_token_id"], *_PROBE_WORDS]
        logits = [self._model.step([token], memory)[0, ::16].cpu().numpy() for token in tokens]
        return np.stack(logits)


class ReferenceRunner(_WhisperRunner):
    batch_size, one_lane = 1, True

    def __init__(
        self, checkpoint: Checkpoint, compute: "Compute", settings: "WhisperSettings"
    ) -> None:
        from featcache.backbones.transcription import Transcriber
        from featcache.backbones.whisper_reference import ReferenceWhisper

        self._model = ReferenceWhisper(checkpoint, compute.device, settings.language, settings.task)
        self._settings = settings
        self._transcribe = Transcriber(self._model.decode, self._model.text)

    def probe(self) -> Array:
        logits = self._model.logits(_buzz(), _PROBE_WORDS)[:, ::16]
        return (logits - logits.mean(-1, keepdim=True)).cpu().numpy()
