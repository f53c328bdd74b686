"""`clip_speech`: the transcript through CLIP's text tower. float16 (dim,), not normalised."""

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

from pydantic import Field

from featcache.features.outcomes import Outcome, Status
from featcache.features.spec import Checkpoint, Kind
from featcache.features.values import Fields
from featcache.teachers.base import Given, Reads, Runner, Unit
from featcache.teachers.clip_text import ClipText, ClipTextSettings, TextRunner

if TYPE_CHECKING:
    from featcache.backbones.compute import Compute


class ClipSpeechSettings(ClipTextSettings):
    min_characters: int = Field(1, ge=1)  # a shorter transcript counts as no speech


class ClipSpeech(ClipText):
    settings_type = ClipSpeechSettings
    usual_tokens = 40

    @property
    def reads(self) -> Reads:
        return Reads(features=("whisper",))

    def readable_kinds(self, role: str) -> tuple[Kind, ...]:
        return ("transcript",)

    def load(self, checkpoint: Checkpoint, compute: "Compute") -> Runner:
        return _SpeechRunner(checkpoint, compute, self)


class _SpeechRunner(TextRunner):
    """Unless a context length is set, nothing is cut: a long transcript is encoded in passages,
    which are averaged by their length."""

    settings: ClipSpeechSettings

    def feed(self, piece: Given) -> Iterable[Unit]:
        transcript = piece.features["whisper"]
        if len(transcript.text) < self.settings.min_characters:
            return []
        if self.form.context_length:
            return [Unit(transcript.text, len(transcript.text), 1)]
        passages: list[tuple[str, int]] = []
        for text, tokens in self._fitting(
            [s.text for s in transcript.segments] or [transcript.text]
        ):
            if passages and passages[-1][1] + tokens <= self.tower.max_tokens:
                before, count = passages.pop()
                text, tokens = f"{before} {text}", count + tokens
            passages.append((text, tokens))
        return [Unit(text, len(text), max(tokens, 1)) for text, tokens in passages]

    def combine(self, outputs: list[Fields], notes: list[int]) -> Fields | Outcome:
        if not outputs:
            reason = f"the transcript has fewer than {self.settings.min_characters} characters"
            return Outcome(Status.NO_SPEECH, reason)
        return super().combine(outputs, notes)

    def constants(self) -> Fields:
        """SAVE reads no speech as a context of zeros."""
        from featcache.backbones.clip import TextTransformer

        if not (self.form.padded and self.form.context_length):
            return {}
        assert isinstance(self.tower, TextTransformer)
        (empty,) = self.tower.encode_ids([[0] * self.form.context_length], self.form)
        return {f"absent_{name}": array for name, array in empty.items()}

    def _fitting(self, texts: Iterable[str]) -> Iterator[tuple[str, int]]:
        """The texts with their token counts, halved until they fit."""
        for text in texts:
            tokens = self.tower.count_tokens(text)
            if tokens <= self.tower.max_tokens or len(text) < 2:
                yield text, tokens
            else:
                middle = len(text) // 2
                cut = space if (space := text.rfind(" ", 0, middle)) > 0 else middle
                yield from self._fitting([text[:cut], text[cut:].lstrip()])
