"""`whisper.transcripts`: a file of existing transcripts, by id, in place of the model."""

import logging
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from featcache.backbones.checkpoints import Resolver, fetch, one_file
from featcache.datasets.benchmarks.annotation_file import AnnotationFile
from featcache.datasets.cells import cell_text, required_text
from featcache.datasets.folder import MEDIA_EXTENSIONS, extension
from featcache.datasets.tables import read_rows
from featcache.errors import InputError
from featcache.features.items import ItemTable
from featcache.features.outcomes import Outcome, Status
from featcache.features.spec import Checkpoint, FeatureSpec, Kind
from featcache.features.values import Fields, Segment, Transcript
from featcache.teachers.base import Cost, Given, Reads, Runner, Splitter, Teacher, Unit
from featcache.teachers.whisper import WhisperSettings

if TYPE_CHECKING:
    from featcache.backbones.compute import Compute

_SUFFIXES = (".json", ".json.gz", ".csv", ".tsv", ".txt", ".jsonl", ".ndjson", ".parquet")
_UNDETERMINED = "und"  # ISO 639's code for it


def _records(path: Path) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each with its place in the file."""
    if not path.name.lower().endswith(_SUFFIXES[:2]):
        yield from ((f"row {number}", cells) for number, cells in read_rows(path, "id"))
        return
    content = AnnotationFile(path).json()
    if isinstance(content, dict):
        content = [
            (text if isinstance(text, dict) else {"text": text}) | {"id": key}
            for key, text in content.items()
        ]
    if not isinstance(content, list) or not all(isinstance(each, dict) for each in content):
        raise InputError(f'{path} must list objects such as {{"key": "a.mp4", "text": "hello"}}.')
    for number, record in enumerate(content, 1):
        cells = {name.strip().lower(): cell for name, cell in record.items()}
        if "text" not in cells:
            raise InputError(f"{path}, object {number}: it has no 'text'.")
        yield f"object {number}", cells


def _stem(name: str) -> str:
    """Ids can hold dots, so only a media extension comes off."""
    return name.rpartition(".")[0] if extension(name) in MEDIA_EXTENSIONS else name


class Transcripts:
    def __init__(self, path: Path) -> None:
        self.path, has_text = path, False
        self.entries: dict[str, tuple[str, str | None]] = {}  # the text and its language
        for place, cells in _records(path):
            try:
                key = required_text(cells.get("id", cells.get("key")), "id")
                text = cell_text(cells.get("text"), "text") or ""
                entry = (
                    unicodedata.normalize("NFC", text),
                    cell_text(cells.get("language"), "language"),
                )
                if self.entries.setdefault(unicodedata.normalize("NFC", key), entry) != entry:
                    raise ValueError(f"{key!r} already has another text. Give each id one.")
            except ValueError as error:
                raise InputError(f"{path}, {place}: {error}") from None
            has_text |= "text" in cells
        if not has_text:
            raise InputError(f"{path} holds no transcripts. Each needs an 'id' and a 'text'.")
        self._by_stem = defaultdict(list)
        for key in self.entries:
            self._by_stem[_stem(key)].append(key)

    def key_of(self, item_id: str) -> str | None:
        """The same id, or else the one that differs only in its extension."""
        item_id = unicodedata.normalize("NFC", item_id)
        keys = [item_id] if item_id in self.entries else self._by_stem.get(_stem(item_id), [])
        if len({self.entries[key] for key in keys}) > 1:
            raise InputError(f"In {self.path}, {item_id!r} could be {' or '.join(keys)}. Keep one.")
        return next(iter(keys), None)


def _read(checkpoint: Checkpoint) -> Transcripts:
    (path,) = fetch(checkpoint).values()
    return Transcripts(path)


class GivenTranscripts(Teacher[WhisperSettings]):
    settings_type = WhisperSettings
    probed = False

    @property
    def reads(self) -> Reads:
        return Reads(id=True)

    @property
    def kind(self) -> Kind:
        return "transcript"

    def keyed_settings(self) -> dict[str, Any]:
        return {"language": self.settings.language}

    def checkpoint(self, resolver: Resolver) -> Checkpoint:
        name = str(self.settings.transcripts)
        if not name.lower().endswith(_SUFFIXES):
            raise InputError(f"{name} is not a file of transcripts ({', '.join(_SUFFIXES)}).")
        return resolver.resolve("transcripts", name, lambda name: one_file(name, {}))

    def cost(self, checkpoint: Checkpoint, audio_seconds: float) -> Cost:
        return Cost(500, 0)

    def memory_bytes(self, checkpoint: Checkpoint) -> float:
        return 10 * checkpoint.size_bytes

    def check_ready(self, spec: FeatureSpec, items: ItemTable) -> None:
        given = _read(spec.weights)
        owners: dict[str, str] = {}
        lacking = []
        for item_id in items.ids:
            if (key := given.key_of(item_id)) is None:
                lacking.append(item_id)
            elif (other := owners.setdefault(key, item_id)) != item_id:
                raise InputError(
                    f"In {given.path}, {key!r} fits both {other!r} and {item_id!r}. "
                    "Give each its own entry, with its extension."
                )
        if not owners:
            raise InputError(
                f"No id in {given.path} is in this dataset. Its ids look like "
                f"{next(iter(given.entries))!r}, and the dataset's like {lacking[0]!r}."
            )
        if lacking:
            logging.getLogger("featcache").warning(
                f"{given.path} has no transcript for {len(lacking):,} of {len(items):,} items "
                f"(first: {lacking[0]!r}). They count as no_speech."
            )

    def load(self, checkpoint: Checkpoint, compute: "Compute") -> Runner:
        language = self.settings.language
        return _Lookup(_read(checkpoint), _UNDETERMINED if language == "auto" else language)


class _Lookup(Runner, Splitter):
    batch_size = 1024

    def __init__(self, given: Transcripts, language: str) -> None:
        self._given, self._language = given, language

    def splitter(self) -> Splitter:
        return self

    def feed(self, piece: Given) -> Iterable[Unit]:
        return [Unit(piece.id, len(piece.id))]

    def encode(self, batch: Sequence[str]) -> Sequence[str | None]:
        return list(map(self._given.key_of, batch))

    def combine(self, outputs: list[str | None], notes: list[None]) -> Fields | Outcome:
        if outputs[0] is None:
            return Outcome(Status.NO_SPEECH, "the file of transcripts does not list it")
        text, language = self._given.entries[outputs[0]]
        if not text:
            return Outcome(Status.NO_SPEECH, "its text in the file of transcripts is empty")
        return Transcript(text, language or self._language, (Segment(0.0, 0.0, text),)).fields()
