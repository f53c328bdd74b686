"""Translations from the user's own table, with a column or a row for each language."""

import logging
import os
import unicodedata
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from featcache.backbones.checkpoints import Resolver
from featcache.datasets.cells import cell_text, required_text
from featcache.datasets.tables import Row, read_rows, row_error
from featcache.errors import FeatcacheError, InputError
from featcache.features.fingerprints import digest_file, digest_json
from featcache.features.items import ItemTable
from featcache.features.outcomes import Outcome, Status
from featcache.features.spec import Checkpoint, FeatureSpec
from featcache.languages import spellings
from featcache.teachers.base import Runner
from featcache.teachers.translate.base import CaptionRunner, Translate
from featcache.teachers.translate.settings import PLACEHOLDER, TranslateSettings

if TYPE_CHECKING:
    from featcache.backbones.compute import Compute

_SUFFIXES = (".csv", ".tsv", ".txt", ".jsonl", ".ndjson", ".parquet")
_HEADINGS = ("{}", "{}_text", "text_{}", "{}_caption", "caption_{}", "{}_translation")


def comparable(caption: str) -> str:
    return " ".join(unicodedata.normalize("NFC", caption).split())


class _Table:
    def __init__(self, path: Path, key: str) -> None:
        self.path = path
        try:
            self.rows: list[Row] = list(read_rows(path, key))
        except InputError as error:
            if "no header row" not in str(error):
                raise
            raise InputError(f"{error} {_advice('caption')}") from None
        if not self.rows:
            raise InputError(f"{path} holds no translations.")
        self.names = [n for n in dict.fromkeys(n for _, cells in self.rows for n in cells) if n]
        self.captions = [comparable(text or "") for text in self.column(key, "caption")]
        self._labels: dict[str, list[str]] = {}

    def column(self, name: str, role: str, rows: Sequence[Row] | None = None) -> list[str | None]:
        if name not in self.names:
            raise InputError(
                f"{self.path} has no column {name!r}, only {', '.join(self.names)}. {_advice(role)}"
            )
        texts = []
        for number, cells in self.rows if rows is None else rows:
            try:
                text = cell_text(cells.get(name), name)
                texts.append(text and (required_text(text, name) if text[0] in "#E" else text))
            except ValueError as error:
                raise row_error(self.path, number, str(error)) from None
        return texts

    def labels(self, name: str) -> list[str]:
        if name not in self._labels:
            self._labels[name] = [(text or "").lower() for text in self.column(name, "language")]
        return self._labels[name]


def _advice(role: str) -> str:
    return f"Name the right one with --set translate.columns={role}=NAME."


@lru_cache(maxsize=1)  # the languages of a run share one reading
def _table(path: Path, key: str, digest: bytes) -> _Table:
    return _Table(path, key)


def _path(settings: TranslateSettings) -> Path:
    return Path(str(settings.table).replace(PLACEHOLDER, settings.code))


def translations(settings: TranslateSettings) -> dict[str, str]:
    """By comparable caption. Where a caption has several, the first counts."""
    path = _path(settings)
    if path.suffix.lower() not in _SUFFIXES:
        raise InputError(f"{path} is not a table of translations ({', '.join(_SUFFIXES)}).")
    try:
        digest = digest_file(path)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    columns = {role: name.lower() for role, name in settings.columns.items()}
    table = _table(path, columns.get("caption", "caption"), digest)
    code, given = settings.code, columns.get(settings.code)
    words = {given} if given else {word.lower() for word in spellings(code)}
    headings = {form.format(word) for word in words for form in _HEADINGS} - {"id"}
    fitting = [n for n in table.names if (n == given if given else n in headings)]
    long = columns.get("language", "language"), columns.get("translation", "translation")
    chosen: Sequence[int] = range(len(table.rows))
    if len(fitting) > 1:
        raise InputError(f"In {path}, {' and '.join(fitting)} could hold {code}. {_advice(code)}")
    if fitting:
        name = fitting[0]
    elif long[0] in table.names or "language" in columns:
        name, labels = long[1], table.labels(long[0])
        if not (chosen := [at for at, label in enumerate(labels) if label in words]):
            present = ", ".join(list(dict.fromkeys(filter(None, labels)))[:30])
            raise InputError(f"{path} has no rows in {code}, only in {present}. {_advice(code)}")
    elif PLACEHOLDER in str(settings.table) and not given:
        name = long[1]
    else:
        name = given or code
        if name == "id" and not given:  # far more often an item's than Indonesian
            name = "indonesian"
    texts = table.column(
        name, "translation" if name == long[1] else code, [table.rows[at] for at in chosen]
    )
    found: dict[str, str] = {}
    for at, text in zip(chosen, texts, strict=True):
        if text and table.captions[at]:
            found.setdefault(table.captions[at], unicodedata.normalize("NFC", text))
    return found


class FromTable(Translate):
    probed = False

    def checkpoint(self, resolver: Resolver) -> Checkpoint:
        """Of this language's part of the table, so that an edit to another costs nothing."""
        path, found = _path(self.settings), translations(self.settings)
        return Checkpoint(
            digests={path.name: digest_json(found)},
            config={},
            name=str(path),
            location=str(path.parent),
            size_bytes=os.path.getsize(path),
        )

    def memory_bytes(self, checkpoint: Checkpoint) -> float:
        return 3 * checkpoint.size_bytes

    def check_ready(self, spec: FeatureSpec, items: ItemTable) -> None:
        if spec.inputs:  # its texts are not made yet
            return
        found, captions = translations(self.settings), items.captions.unique().to_pylist()
        lacking = [caption for caption in captions if comparable(caption) not in found]
        what = f"{spec.weights.name} has no {self.settings.code} translation for"
        if len(lacking) == len(captions):
            raise InputError(
                f"{what} any caption of this dataset, such as {lacking[0]!r}. "
                "Its caption column must hold the dataset's own captions."
            )
        if lacking:
            logging.getLogger("featcache").warning(
                f"{what} {len(lacking):,} of {len(captions):,} captions (first: {lacking[0]!r})."
            )

    def load(self, checkpoint: Checkpoint, compute: "Compute") -> Runner:
        found = translations(self.settings)
        if [digest_json(found)] != list(checkpoint.digests.values()):
            raise FeatcacheError(f"{checkpoint.name} was edited during the run. Run extract again.")
        return _Lookup(found, f"{Path(checkpoint.name).name} has no translation of this caption")


class _Lookup(CaptionRunner):
    batch_size = 1024

    def __init__(self, found: dict[str, str], reason: str) -> None:
        self._found, self._lacking = found, Outcome(Status.NO_VALUE, reason)

    def encode(self, batch: Sequence[str]) -> Sequence[Any]:
        return [self._found.get(comparable(caption), self._lacking) for caption in batch]
