"""Which datasets a store holds, and which feature each name stands for in them."""

import shlex
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from pydantic import Field, ValidationError

from featcache.errors import InputError, StoreError, unknown
from featcache.features.durable import (
    VanishedError,
    publish,
    published,
    read_sealed,
    sealed,
    unique_id,
)
from featcache.features.fingerprints import digest_json
from featcache.features.items import ItemTable
from featcache.features.spec import FeatureSpec, Record
from featcache.features.store import Store
from featcache.features.tables import StoredItems, encode_table


class Entry(Record):
    """Written as an extraction starts, and again when it is complete."""

    dataset: str
    source: str
    table: str
    recipe: str | None
    bindings: dict[str, FeatureSpec]
    complete: bool
    # extract's source, media and class_prompt, with absolute paths
    given: dict[str, str] = Field(default_factory=dict)


@dataclass(frozen=True)
class DatasetHistory:
    """One dataset's entries as they stood when first asked for. An entry is never changed."""

    store: Store
    name: str

    @property
    def _folder(self) -> Path:
        # Named by hash, because a dataset's name may be any text.
        return self.store.root / "datasets" / digest_json(self.name)[:20]

    @cached_property
    def files(self) -> dict[Path, Entry]:
        """Oldest first."""
        return _read_entries(self._folder)

    @property
    def entries(self) -> list[Entry]:
        return list(self.files.values())

    def _by_precedence(self, recipe: str | None) -> list[Entry]:
        """The last one rules. An unfinished extraction takes nothing over from a finished one."""
        chosen = [entry for entry in self.entries if recipe in (None, entry.recipe)]
        return sorted(chosen, key=lambda entry: entry.complete)

    @property
    def current(self) -> Entry | None:
        return next(reversed(self._by_precedence(None)), None)

    def bindings(self, recipe: str | None = None) -> dict[str, FeatureSpec]:
        return {n: spec for e in self._by_precedence(recipe) for n, spec in e.bindings.items()}

    def how_to_extract(self, *options: str) -> str:
        """The command that adds to this dataset."""
        assert self.current is not None
        given = {"source": self.current.source} | self.current.given
        words = ["featcache", "extract", given.pop("source")]
        for option, value in (given | {"name": self.name, "store": self.store.root}).items():
            words += [f"--{option.replace('_', '-')}", str(value)]
        return f"Run: {shlex.join([*words, *options])}"

    def table(self, entry: Entry) -> ItemTable:
        return read_table(self.store, entry.table)

    @cached_property
    def current_table(self) -> ItemTable | None:
        """None also if it was lost, because the next extraction can make it again."""
        try:
            return self.table(self.current) if self.current else None
        except VanishedError:
            return None

    def save_table(self, items: ItemTable) -> str:
        same = self.current_table and self.current_table.table.equals(items.table)
        if same and self.current and table_path(self.store, self.current.table).exists():
            return self.current.table
        data = encode_table(items)
        digest = sealed("", data)
        if not table_path(self.store, digest).exists():
            publish(table_path(self.store, digest), data)
        return digest

    def add(self, entry: Entry) -> None:
        """Record `entry`, unless it would change nothing."""
        number = 0
        for path, last in _read_entries(self._folder, slice(-1, None)).items():
            if last == entry:
                return
            # Numbered, so that their order does not rest on the clocks of several machines.
            number = int(path.name.partition("-")[0]) + 1
        data = entry.model_dump_json(indent=1).encode()
        publish(self._folder / f"{sealed(f'{number:08d}-{unique_id()}', data)}.json", data)


def read_table(store: Store, digest: str) -> ItemTable:
    return StoredItems(read_sealed(table_path(store, digest)))


def table_path(store: Store, digest: str) -> Path:
    return store.root / "tables" / f"{digest}.parquet"


def dataset_names(store: Store) -> list[str]:
    root = store.root / "datasets"
    folders = [root / name for name in published(root, "")]
    return sorted(e.dataset for f in folders for e in _read_entries(f, slice(-1, None)).values())


def choose_dataset(store: Store, name: str | None) -> DatasetHistory:
    names = dataset_names(store)
    if not names:
        raise InputError(f"{store.root} holds no dataset yet. Run featcache extract first.")
    if name is None and len(names) > 1:
        raise InputError(f"{store.root} holds several datasets. Pass --name: {', '.join(names)}.")
    if name is not None and name not in names:
        raise InputError(unknown("dataset", name, names))
    return DatasetHistory(store, name or names[0])


def _read_entries(folder: Path, which: slice = slice(None)) -> dict[Path, Entry]:
    names = published(folder, ".json")
    while True:
        try:
            paths = (folder / f"{name}.json" for name in names[which])
            return {path: _read_entry(path) for path in paths}
        except VanishedError:  # collected since it was listed
            if names == (names := published(folder, ".json")):
                raise


def _read_entry(path: Path) -> Entry:
    try:
        return Entry.model_validate_json(read_sealed(path).to_pybytes())
    except ValidationError as error:
        raise StoreError(f"Cannot read {path}: {error}") from None
