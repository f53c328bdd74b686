"""What a run is asked for: a dataset and a recipe, from the user or, for a rebuild, the store."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from featcache.datasets import load_dataset
from featcache.datasets.folder import printable
from featcache.errors import InputError, unknown
from featcache.extraction.listing import Listing
from featcache.extraction.options import ExtractOptions, RunOptions
from featcache.extraction.recipe import Recipe
from featcache.features.catalog import DatasetHistory, choose_dataset
from featcache.features.spec import FeatureSpec
from featcache.features.store import Store
from featcache.teachers import TEACHERS


@dataclass(frozen=True)
class Order:
    history: DatasetHistory
    listing: Listing
    recipe: Recipe
    given: dict[str, str]  # how `extract` finds the dataset, from any folder
    replaced: Mapping[str, FeatureSpec] = field(default_factory=dict)  # by a rebuild

    def notes(self, specs: Mapping[str, FeatureSpec]) -> list[str]:
        return [*self.listing.notes] + [
            f"{name}: {'; '.join(specs[name].changes_from(old))}."
            for name, old in self.replaced.items()
            if name in specs and specs[name].key != old.key
        ]


def order_for(options: RunOptions, store: Store) -> Order:
    if not isinstance(options, ExtractOptions):
        return _rebuild(options, choose_dataset(Store.existing(store.root), options.name))
    dataset = load_dataset(options.source, options.media, options.name, options.class_prompt)
    history = DatasetHistory(store, dataset.name)
    is_path = os.path.exists(os.path.expanduser(options.source))
    benchmark = "" if is_path else options.source.partition(":")[0] + ":"
    given = {
        "source": benchmark + printable(dataset.source),
        "media": options.media and printable(os.path.abspath(os.path.expanduser(options.media))),
        "class_prompt": options.class_prompt,
    }
    recipe = Recipe(options, history.bindings())
    return Order(history, Listing.of(dataset), recipe, {k: v for k, v in given.items() if v})


def _rebuild(options: RunOptions, history: DatasetHistory) -> Order:
    """The dataset as last extracted, and each feature as last asked for, finished or not."""
    entries = [entry for entry in history.entries if options.recipe in (None, entry.recipe)]
    if not entries:
        recipes = {entry.recipe for entry in history.entries if entry.recipe}
        raise InputError(unknown("recipe of this dataset", str(options.recipe), recipes))
    latest = {name: spec for entry in entries for name, spec in entry.bindings.items()}
    ours = {name: spec for name, spec in latest.items() if spec.checkpoint is not None}
    if not ours:
        raise InputError(f"{history.name} has only imported features, which cannot be rebuilt.")
    settings = {
        ".".join(filter(None, [name, setting])): value
        for dotted, value in options.settings.items()
        for feature, _, setting in [dotted.rpartition(".") if "." in dotted else (dotted, "", "")]
        for name in _branches(feature, ours) or [feature]
    }
    chosen = _with_followers(options.features, ours)
    asked = ExtractOptions(source="-", store=options.store, features=chosen, settings=settings)
    recipe = _BoundRecipe(asked, latest)
    recipe.name = options.recipe
    assert history.current is not None and history.current_table is not None
    listing = Listing(history.name, Path(history.current.source), history.current_table.table)
    return Order(history, listing, recipe, history.current.given, history.bindings(options.recipe))


def _branches(name: str, bound: Mapping[str, FeatureSpec]) -> list[str]:
    return [each for each in bound if each == name or each.startswith(f"{name}.")]


def _with_followers(names: tuple[str, ...], bound: Mapping[str, FeatureSpec]) -> tuple[str, ...]:
    """All features, or those named with all that read them or share their model."""
    for name in names:
        if not _branches(name, bound):
            raise InputError(unknown("feature of this dataset", name, bound))
    chosen = {each for name in names for each in _branches(name, bound)} or set(bound)
    for _ in bound:
        keys = {bound[name].key for name in chosen}
        for name, spec in bound.items():
            leader = _leader(spec, bound)
            if any(read.key in keys for read in spec.closure()) or (leader and leader.key in keys):
                chosen.add(name)
    return tuple(name for name in bound if name in chosen)


def _leader(spec: FeatureSpec, bound: Mapping[str, FeatureSpec]) -> FeatureSpec | None:
    """The feature whose model this one has, as `clip_text` has that of `clip`."""
    teacher = TEACHERS.get(spec.teacher)
    shared = teacher.shares_model_with if teacher else None
    leaders = [each for each in bound.values() if each.teacher == shared]
    leader = bound.get(shared or "") or next(iter(leaders), None)
    same = leader and leader.options.get("model") == spec.options.get("model")
    return leader if same else None


class _BoundRecipe(Recipe):
    """Each feature has the teacher, settings and inputs that it is bound with."""

    def _add(self, name: str) -> None:
        if name not in self._teachers and name in self._bound:
            spec, entry = self._bound[name], self._as_bound(name, name)
            if leader := _leader(spec, self._bound):  # so that it follows a change to the leader
                theirs: dict[str, Any] = leader.options | leader.settings
                for setting in getattr(TEACHERS[spec.teacher], "shared_settings", ("model",)):
                    if entry.settings.get(setting) == theirs.get(setting):
                        entry.settings.pop(setting, None)
            self._entries[name] = entry
        super()._add(name)
