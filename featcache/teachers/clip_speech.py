"""`clip_speech`: the transcript through CLIP's text tower. float16 (dim,), not normalised."""

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

from featcache.features.spec import Checkpoint
from featcache.teachers.base import Given, Reads, Runner, Unit
from featcache.teachers.clip_text import ClipText, TextRunner

if TYPE_CHECKING:
    from featcache.backbones.compute import Compute


class ClipSpeech(ClipText):
    usual_tokens = 40

    @property
    def reads(self) -> Reads:
        return Reads(features=("whisper",))

    def load(self, checkpoint: Checkpoint, compute: "Compute") -> Runner:
        return _SpeechRunner(checkpoint, compute, self.settings)


class _SpeechRunner(TextRunner):
    """Nothing is cut: a long transcript is encoded in passages, averaged by their length."""

    def feed(self, piece: Given) -> Iterable[Unit]:
        passages: list[tuple[str, int]] = []
        for text, tokens in self._fitting(s.text for s in piece.features["whisper"].segments):
            if passages and passages[-1][1] + tokens <= self.tower.max_tokens:
                before, count = passages.pop()
                text, tokens = f"{before} {text}", count + tokens
            passages.append((text, tokens))
        return [Unit(text, len(text), max(tokens, 1)) for text, tokens in passages]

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
