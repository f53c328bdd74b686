"""Taking features that were made elsewhere into a store."""

import os
import posixpath
import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from featcache.datasets import Item, load_dataset
from featcache.errors import InputError, StoreError
from featcache.features.backends import checked_backend
from featcache.features.catalog import DatasetHistory, Entry, choose_dataset, dataset_names
from featcache.features.exchange.contents import Contents
from featcache.features.exchange.sources import opened
from featcache.features.items import ItemTable
from featcache.features.running import running
from featcache.features.store import Store
from featcache.progress import progress_bar


@dataclass(frozen=True)
class Import:
    dataset: str
    feature: str
    key: str
    value: str  # such as "float32 [n, 512]"
    imported: int
    cached: int
    lacking: int  # items for which there was no array
    unmatched: int  # arrays for which there is no item
    notes: list[str]


def import_features(
    path: str | Path,
    store: str | Path,
    feature: str,
    *,
    name: str | None = None,
    manifest: str | Path | None = None,
    key: str | None = None,
    ids: str | None = None,
    per_caption: bool = False,
    backend: str | None = None,
    progress: bool = False,
) -> Import:
    """Bind `feature` to the arrays of a `.npy` folder or an HDF5 file. All are checked first.

    They join the store's dataset, or the one called `name`. A new dataset is made of `manifest`,
    or else of the arrays' names. `key` and `ids` name datasets within an HDF5 file. With
    `per_caption`, an array has a row for each of its item's captions.
    """
    if not re.fullmatch(r"\w[\w.-]*", feature):
        raise InputError(f"Name the feature with letters, digits and underscores, not {feature!r}.")
    root, source = Store.at(store), Path(os.path.abspath(os.path.expanduser(path)))
    root.check_writable()
    backend = backend and checked_backend(backend)
    with running(root, "import"), opened(source, key, ids) as readers:
        history, items, origin = _dataset(root, source, list(readers), name, manifest)
        if (old := history.bindings().get(feature)) and not old.imported:
            raise InputError(
                f"{feature!r} already names a {old.teacher} feature. Choose another name."
            )
        matched = _matched(items.ids, list(readers))
        with progress_bar("Checking", progress) as advance:
            contents = Contents(readers, matched, items, per_caption, advance)
        spec = contents.spec
        try:
            root.create()
            with running(root, "import"), progress_bar("Importing", progress) as advance:
                written = contents.store(root, backend, advance)
                entry = Entry(
                    dataset=history.name,
                    source=origin,
                    table=history.save_table(items),
                    recipe=None,
                    bindings={feature: spec},
                    complete=True,
                    given=history.current.given if history.current else {},
                )
                history.add(entry)
        except OSError as error:
            raise StoreError(
                f"{error}. What was committed is safe; run the same command again."
            ) from error
    lacking = [item_id for at, item_id in enumerate(items.ids) if at not in matched]
    unmatched = sorted(readers.keys() - matched.values())
    notes = [f"{len(lacking):,} items have no array, such as {each!r}." for each in lacking[:1]]
    notes += [
        f"{len(unmatched):,} arrays match no item, such as {each!r}." for each in unmatched[:1]
    ]
    counts = written, len(matched) - written, len(lacking), len(unmatched)
    return Import(history.name, feature, spec.key, contents.described, *counts, notes)


def _dataset(
    store: Store, source: Path, names: Sequence[str], name: str | None, manifest: str | Path | None
) -> tuple[DatasetHistory, ItemTable, str]:
    """The dataset's history, its items, and where they come from."""
    dataset = load_dataset(manifest, name=name) if manifest else None
    if not (name or dataset) and dataset_names(store):
        name = choose_dataset(store, None).name
    history = DatasetHistory(store, dataset.name if dataset else name or source.stem)
    origin = os.fsencode(dataset.source if dataset else source).decode(errors="backslashreplace")
    if history.current and (table := history.current_table):
        extracted = not all(spec.imported for spec in history.bindings().values())
        if dataset and extracted:
            raise InputError(
                f"The dataset {history.name!r} was extracted, so it has its items. Leave out "
                f"--manifest, and give --name {history.name}."
            )
        if extracted or not (dataset or history.current.source == origin):
            return history, table, history.current.source
        names = list(dict.fromkeys([*table.ids, *names]))  # its other features keep their items
    items = dataset.items if dataset else [Item(each, "") for each in names]
    if not items:
        raise InputError(f"{source} holds no array.")
    return history, ItemTable.of(items, [None] * len(items)), origin


def _matched(item_ids: Sequence[str], names: Sequence[str]) -> dict[int, str]:
    """By item. An array is named as its item is, or as that less the extension."""
    exact, stems = {}, defaultdict[str, list[int]](list)
    for position, item_id in enumerate(item_ids):
        spelled = unicodedata.normalize("NFC", item_id)
        exact[spelled] = position
        stems[posixpath.splitext(spelled)[0]].append(position)
    matched: dict[int, str] = {}
    for name in names:
        spelled = unicodedata.normalize("NFC", name)
        found = [exact[spelled]] if spelled in exact else stems.get(spelled, [])
        if len(found) > 1:
            choices = " or ".join(repr(item_ids[position]) for position in found[:2])
            raise InputError(f"The array {name!r} could be of {choices}. Name it in full.")
        if found and matched.setdefault(found[0], name) != name:
            both = f"{matched[found[0]]!r} and {name!r}"
            raise InputError(f"The arrays {both} are both of {item_ids[found[0]]!r}. Remove one.")
    if not matched:
        raise InputError(
            f"No array matches an item: arrays are named like {next(iter(names), '')!r}, and "
            f"items like {item_ids[0]!r}. To make a new dataset of them, give --name."
        )
    return matched
