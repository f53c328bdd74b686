"""Which datasets a store holds, and which feature each name stands for in them."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import xxhash
from pydantic import ValidationError

from featcache.errors import InputError, StoreError, unknown
from featcache.features.durable import publish, published, unique_id
from featcache.features.fingerprints import digest_json
from featcache.features.items import ItemTable
from featcache.features.parquet import read_parquet, to_parquet
from featcache.features.spec import FeatureSpec, Record
from featcache.features.store import Store


class Entry(Record):
    """Written as an extraction starts, and again when it is complete."""

    dataset: str
    source: str
    table: str
    recipe: str | None
    bindings: dict[str, FeatureSpec]
    complete: bool


@dataclass(frozen=True)
class DatasetHistory:
    """One dataset's entries as they stood when first asked for. Entries are only ever added."""

    store: Store
    name: str

    @property
    def _folder(self) -> Path:
        # Named by hash, because a dataset's name may be any text.
        return self.store.root / "datasets" / digest_json(self.name)[:20]

    @cached_property
    def entries(self) -> list[Entry]:
        """Oldest first."""
        return [
            _read_entry(self._folder, entry_id) for entry_id in published(self._folder, ".json")
        ]

    def _by_precedence(self, recipe: str | None) -> list[Entry]:
        """The last one rules. An unfinished extraction takes nothing over from a finished one."""
        chosen = [entry for entry in self.entries if recipe in (None, entry.recipe)]
        return sorted(chosen, key=lambda entry: entry.complete)

    @property
    def current(self) -> Entry | None:
        return next(reversed(self._by_precedence(None)), None)

    def bindings(self, recipe: str | None = None) -> dict[str, FeatureSpec]:
        return {n: spec for e in self._by_precedence(recipe) for n, spec in e.bindings.items()}

    def table(self, entry: Entry) -> ItemTable:
        return ItemTable(read_parquet(table_path(self.store, entry.table)))

    @cached_property
    def current_table(self) -> ItemTable | None:
        return self.table(self.current) if self.current else None

    def save_table(self, items: ItemTable) -> str:
        if self.current and self.current_table and self.current_table.table.equals(items.table):
            return self.current.table
        data = to_parquet(items.table)
        digest = xxhash.xxh3_128_hexdigest(data)
        if not table_path(self.store, digest).exists():
            publish(table_path(self.store, digest), data)
        return digest

    def add(self, entry: Entry) -> None:
        """Record `entry`, unless it would change nothing."""
        ids = published(self._folder, ".json")
        if ids and _read_entry(self._folder, ids[-1]) == entry:
            return
        # Numbered, so that their order does not rest on the clocks of several machines.
        number = int(ids[-1].partition("-")[0]) + 1 if ids else 0
        path = self._folder / f"{number:08d}-{unique_id()}.json"
        publish(path, entry.model_dump_json(indent=1).encode())


def table_path(store: Store, digest: str) -> Path:
    return store.root / "tables" / f"{digest}.parquet"


def dataset_names(store: Store) -> list[str]:
    root = store.root / "datasets"
    folders = [root / name for name in published(root, "")]
    return sorted(_read_entry(f, ids[0]).dataset for f in folders if (ids := published(f, ".json")))


def choose_dataset(store: Store, name: str | None) -> DatasetHistory:
    names = dataset_names(store)
    if not names:
        raise InputError(f"{store.root} holds no dataset yet. Run featcache extract first.")
    if name is None and len(names) > 1:
        raise InputError(f"{store.root} holds several datasets. Pass --name: {', '.join(names)}.")
    if name is not None and name not in names:
        raise InputError(unknown("dataset", name, names))
    return DatasetHistory(store, name or names[0])


def _read_entry(folder: Path, entry_id: str) -> Entry:
    path = folder / f"{entry_id}.json"
    try:
        return Entry.model_validate_json(path.read_bytes())
    except (OSError, ValidationError) as error:
        raise StoreError(f"Cannot read {path}: {error}") from None
