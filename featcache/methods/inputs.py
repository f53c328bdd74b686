"""Finding the features of a dataset that serve a method."""

import itertools
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from featcache.errors import InputError, unknown
from featcache.features.catalog import DatasetHistory
from featcache.features.index import list_commits
from featcache.features.outcomes import Status
from featcache.features.reader import Feature
from featcache.features.snapshot import Snapshot, SnapshotRecord
from featcache.features.spec import FeatureSpec
from featcache.methods.needs import MethodSettings, Need

Named = tuple[str, FeatureSpec]


@dataclass(frozen=True)
class Inputs:
    data: Snapshot  # its features are named by their roles
    names: dict[str, str]  # what the dataset calls the feature in each role
    needs: dict[str, Need]
    recipe: str

    def named(self, role: str) -> Feature:
        """Under the dataset's own name for it."""
        return self.data.read(self.names[role], self.data.record.bindings[role])

    def how_to_extract(self, roles: Iterable[str]) -> str:
        return _command(self.data.history, self.recipe, [self.needs[role] for role in roles])


def bound_features(history: DatasetHistory, recipe: str) -> list[Named]:
    """The recipe's own first, then the latest of each name, then those of other recipes."""
    others = dict.fromkeys(entry.recipe for entry in reversed(history.entries))
    found: dict[tuple[str, str], Named] = {}
    for each in (recipe, None, *others):
        bindings = history.bindings(each).items()
        for name, spec in sorted(bindings, key=lambda named: named[0] != named[1].teacher):
            found.setdefault((name, spec.key), (name, spec))
    return list(found.values())


def find_inputs(
    history: DatasetHistory,
    recipe: str,
    settings: MethodSettings,
    training: bool,
    fixed: Mapping[str, Named] = {},
) -> Inputs:
    """`fixed` has the features that a trained model read, which it must read again."""
    needs, bound = settings.needs(training), bound_features(history, recipe)
    for role in settings.features.keys() - {*needs, *settings.needs(not training)}:
        raise InputError(unknown(f"input of {recipe}", role, needs))
    for role in settings.features.keys() & fixed.keys() & needs.keys():
        if not needs[role].interchangeable:
            raise InputError(
                f"The run was trained on {fixed[role][0]} as its {role}, and needs it."
            )
    choices = {
        role: [fixed[role]]
        if role in fixed and not need.interchangeable
        else _candidates(need, bound, settings.features.get(role))
        for role, need in needs.items()
    }
    if lacking := [needs[r] for r, found in choices.items() if not found and not needs[r].optional]:
        wanted = dict.fromkeys(
            need.teachers[0] + f" (with {', '.join(need.extract_with)})" * bool(need.extract_with)
            for need in lacking
        )
        switches = dict.fromkeys(f"--set {need.switch}" for need in lacking if need.switch)
        instead = f" To do without: {' '.join(switches)}." if all(n.switch for n in lacking) else ""
        raise InputError(
            f"{recipe} reads {', '.join(wanted)}, which the dataset {history.name!r} lacks."
            f"{instead} {_command(history, recipe, lacking)}"
        )
    choices = {role: found for role, found in choices.items() if found}
    sets = (dict(zip(choices, each, strict=True)) for each in itertools.product(*choices.values()))
    views = [_view(history, chosen, needs, recipe) for chosen in sets if _agree(chosen, needs)]
    if not views:
        paired = {r: need for r, need in needs.items() if need.same_model_as and r in choices}
        roles = dict.fromkeys(
            r for role, n in paired.items() for r in (n.same_model_as or "", role)
        )
        raise InputError(
            f"{' and '.join(choices[role][0][0] for role in roles)} come from different models. "
            + _command(history, recipe, [needs[role] for role in roles])
        )
    return next(filter(_is_complete, views), views[0]) if len(views) > 1 else views[0]


def _candidates(need: Need, bound: list[Named], name: str | None) -> list[Named]:
    if name is None:
        return [
            (each, spec)
            for teacher in need.teachers
            for each, spec in bound
            if spec.teacher == teacher and need.serves(spec)
        ]
    named = [(each, spec) for each, spec in bound if each == name]
    if not named:
        raise InputError(unknown("feature", name, {each for each, _ in bound}))
    return [(each, spec) for each, spec in named if need.serves(spec)]


def _agree(chosen: Mapping[str, Named], needs: Mapping[str, Need]) -> bool:
    """The model behind an imported feature, or a user's own, is taken on trust."""

    def model(role: str) -> str | None:
        spec = chosen[role][1]
        return spec.weights.identity if spec.teacher in needs[role].teachers else None

    pairs = ((role, needs[role].same_model_as) for role in chosen)
    return all(len({model(role), model(other)} - {None}) < 2 for role, other in pairs if other)


def _view(
    history: DatasetHistory, chosen: Mapping[str, Named], needs: dict[str, Need], recipe: str
) -> Inputs:
    assert history.current is not None
    bindings = {role: spec for role, (_, spec) in chosen.items()}
    record = SnapshotRecord(
        dataset=history.name,
        table=history.current.table,
        bindings=bindings,
        commits=list_commits(history.store, bindings.values()),
    )
    names = {role: name for role, (name, _) in chosen.items()}
    return Inputs(Snapshot(history.store, record), names, needs, recipe)


def _is_complete(inputs: Inputs) -> bool:
    return not any(inputs.data[role].rows.where(Status.PENDING).any() for role in inputs.data)


def _command(history: DatasetHistory, recipe: str, needs: list[Need]) -> str:
    features = ",".join(dict.fromkeys(need.teachers[0] for need in needs))
    settings = dict.fromkeys(each for need in needs for each in need.extract_with)
    sets = (word for setting in settings for word in ("--set", setting))
    return history.how_to_extract("--recipe", recipe, "--features", features, *sets)
