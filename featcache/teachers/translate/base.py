"""What the sources of `translate` share."""

import re
import unicodedata
from collections.abc import Iterable
from typing import Any, ClassVar

from featcache.features.outcomes import Outcome, Status
from featcache.features.spec import Checkpoint, Kind
from featcache.features.values import Fields, utf8
from featcache.teachers.base import Cost, Given, Reads, Runner, Splitter, Teacher, Unit
from featcache.teachers.translate.settings import TranslateSettings

_USUAL_BYTES = 150
_THOUGHTS = re.compile(r"\A\s*<think>.*?(</think>|\Z)", re.DOTALL)
_QUOTED = re.compile(r'["“]([^"“”]+)["”]')
_REFUSAL = re.compile(
    r"(i.m sorry|i am sorry|i apologi[sz]e|sorry,|as an ai\b|i can.?t\b|i cannot|i won.t"
    r"|i(.m| am) (unable|not able))",
    re.IGNORECASE,
)


class Translate(Teacher[TranslateSettings]):
    """Settings choose the source: `of` gives one of the subclasses."""

    settings_type = TranslateSettings
    keyed: ClassVar[tuple[str, ...]] = ()

    @classmethod
    def of(cls, settings: TranslateSettings) -> Teacher[Any]:
        from featcache.teachers.translate import local, remote, table

        if settings.table:
            return table.FromTable(settings)
        return remote.FromEndpoint(settings) if settings.endpoint else local.FromModel(settings)

    def branches(self) -> dict[str, Teacher[Any]]:
        return {
            code: self.of(self.settings.model_copy(update={"language": code}))
            for code in self.settings.wanted
        }

    @property
    def reads(self) -> Reads:
        return Reads(captions=True)

    @property
    def kind(self) -> Kind:
        return "text"

    def keyed_settings(self) -> dict[str, Any]:
        values = dict(self.settings) | {"prompt": self.settings.instruction}
        return {"language": self.settings.code} | {name: values[name] for name in self.keyed}

    def cost(self, checkpoint: Checkpoint, audio_seconds: float) -> Cost:
        return Cost(_USUAL_BYTES, 0)


class CaptionRunner(Runner, Splitter):
    """`encode` gives each caption its translation, or the outcome that says why it has none."""

    def splitter(self) -> Splitter:
        return self

    def feed(self, piece: Given) -> Iterable[Unit]:
        return [Unit(piece.caption, len(piece.caption))] if piece.caption.strip() else []

    def combine(self, outputs: list[str | Outcome], notes: list[None]) -> Fields | Outcome:
        if not outputs:
            return Outcome(Status.NO_CAPTION, "there is no text to translate")
        if isinstance(outputs[0], Outcome):
            return outputs[0]
        return {"values": utf8(unicodedata.normalize("NFC", outputs[0]))}


def translation_in(reply: str, caption: str, language: str) -> str | Outcome:
    """A chat model's reply, less its thoughts and any quotation marks that it added."""
    text = _THOUGHTS.sub("", reply).strip()
    if (quoted := _QUOTED.fullmatch(text)) and not caption.startswith(('"', "“")):
        text = quoted[1].strip()
    if not text:
        return Outcome(Status.UNREADABLE, "the model's reply is empty")
    # In English, only a reply that also speaks of the task can be told from a translation.
    may_be_meant = language.startswith("en") and not re.search("translat|assist|request", text)
    if _REFUSAL.match(text) and not may_be_meant and not _REFUSAL.match(caption):
        return Outcome(Status.UNREADABLE, f"the model refused: {text[:100]!r}")
    return text
