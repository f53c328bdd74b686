"""The recipe of a rebuild, made from the features that a dataset already has."""

from collections.abc import Mapping
from typing import Any

from featcache.errors import InputError, unknown
from featcache.extraction.options import ExtractOptions, RunOptions
from featcache.extraction.recipe import Recipe
from featcache.features.catalog import DatasetHistory
from featcache.features.spec import FeatureSpec
from featcache.teachers import TEACHERS


def bound_recipe(options: RunOptions, history: DatasetHistory) -> Recipe:
    """Each feature as it was last asked for, finished or not, with the settings of `options`."""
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
    recipe = _BoundRecipe(asked, latest, latest)
    recipe.name = options.recipe
    return recipe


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
            leader = leader_of(spec, bound)
            if any(read.key in keys for read in spec.closure()) or (leader and leader.key in keys):
                chosen.add(name)
    return tuple(name for name in bound if name in chosen)


def leader_of(spec: FeatureSpec, bound: Mapping[str, FeatureSpec]) -> FeatureSpec | None:
    """The feature whose model this one has, as `clip_text` has that of `clip`."""
    teacher = TEACHERS.get(spec.teacher)
    shared = teacher.shares_model_with if teacher else None
    leaders = [each for each in bound.values() if each.teacher == shared]
    leader = bound.get(shared or "") or next(iter(leaders), None)
    same = leader and leader.options.get("model") == spec.options.get("model")
    return leader if same else None


class _BoundRecipe(Recipe):
    """Each feature has the teacher, settings and inputs that it is bound with."""

    def _stated(self, name: str) -> dict[str, Any]:
        return self._bound[name].stated if name in self._bound else {}

    def _kept(self, name: str) -> dict[str, Any]:
        return {}  # they are among those that it is bound with

    def _chosen(self, name: str) -> set[str]:
        """Less those that it shares with its leader, so that it goes on following that."""
        teacher, own = self._teachers[name], self._settings(name)
        shared = self._shared(teacher.shares_model_with or "", teacher.shared_settings)
        earlier = self._bound[name].chosen if name in self._bound else ()
        alike = {setting for setting, value in shared.items() if own.get(setting, value) == value}
        return {*earlier, *self._given.get(name, {})} - alike

    def _add(self, name: str) -> None:
        if name not in self._teachers and name in self._bound:
            spec, entry = self._bound[name], self._as_bound(name, name)
            if leader := leader_of(spec, self._bound):  # so that it follows a change to the leader
                theirs: dict[str, Any] = leader.options | leader.settings
                for setting in TEACHERS[spec.teacher].shared_settings:
                    if entry.settings.get(setting) == theirs.get(setting):
                        entry.settings.pop(setting, None)
            self._entries[name] = entry
        super()._add(name)
