"""What a run is asked for: a dataset and a recipe, from the user or, for a rebuild, the store."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from featcache.datasets import absolute, load_dataset
from featcache.datasets.folder import printable
from featcache.extraction.listing import Listing
from featcache.extraction.manifest_memory import ManifestMemory
from featcache.extraction.options import ExtractOptions, RunOptions
from featcache.extraction.rebuild import bound_recipe
from featcache.extraction.recipe import Recipe
from featcache.features.catalog import DatasetHistory, choose_dataset
from featcache.features.spec import FeatureSpec
from featcache.features.store import Store

OnSaved = Callable[[str], None] | None  # called with the name of the dataset's saved table


@dataclass(frozen=True)
class Order:
    history: DatasetHistory
    listing: Listing
    recipe: Recipe
    given: dict[str, str]  # how `extract` finds the dataset, from any folder
    replaced: Mapping[str, FeatureSpec]  # what its names stood for until now
    on_saved: OnSaved = None

    def notes(self, specs: Mapping[str, FeatureSpec]) -> list[str]:
        notes = [*self.listing.notes]
        for name, old in self.replaced.items():
            if name in specs and specs[name].key != old.key:
                notes.append(f"{name}: {'; '.join(specs[name].changes_from(old))}.")
            elif name in specs and specs[name].chosen:
                notes.append(
                    f"{name} has the {', '.join(specs[name].chosen)} that a rebuild chose."
                )
        return notes


def order_for(options: RunOptions, store: Store) -> Order:
    if not isinstance(options, ExtractOptions):
        history = choose_dataset(Store.existing(store.root), options.name)
        recipe, current, items = (
            bound_recipe(options, history),
            history.current,
            history.current_table,
        )
        assert current is not None and items is not None
        listing = Listing(history.name, Path(current.source), items.table)
        return Order(history, listing, recipe, current.given, history.bindings(options.recipe))
    history, listing, on_saved = _listing(options, store)
    is_path = os.path.exists(absolute(options.source))
    benchmark = "" if is_path else options.source.partition(":")[0] + ":"
    given = {
        "source": benchmark + printable(listing.source),
        "media": options.media and printable(absolute(options.media)),
        "class_prompt": options.class_prompt,
    }
    own = history.bindings(options.recipe_name)
    recipe, kept = Recipe(options, history.bindings(), own), {k: v for k, v in given.items() if v}
    return Order(history, listing, recipe, kept, own, on_saved=on_saved)


def _listing(options: ExtractOptions, store: Store) -> tuple[DatasetHistory, Listing, OnSaved]:
    path, memory = absolute(options.source), None
    if path.is_file() and os.access(path, os.R_OK):
        history = DatasetHistory(store, options.name or path.stem)
        media = absolute(options.media) if options.media else path.parent
        remembered = partial(ManifestMemory.of, history, path, media, options.class_prompt)
        names = (memory := remembered()).recall()
        if names is not None and history.current_table is not None:
            listing = Listing(history.name, path, history.current_table.table)
            return history, listing, partial(memory.keep, names=names)
    dataset = load_dataset(options.source, options.media, options.name, options.class_prompt)
    on_saved: OnSaved = None
    if memory and dataset.depends_on is not None and remembered() == memory:  # not edited meanwhile
        on_saved = partial(memory.keep, names=dataset.depends_on)
    return DatasetHistory(store, dataset.name), Listing.of(dataset), on_saved
