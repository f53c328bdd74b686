"""From feature names or a recipe, and settings, to the specs of a feature DAG."""

import graphlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic_core import to_jsonable_python

from featcache.backbones.checkpoints import Resolver
from featcache.errors import InputError, unknown
from featcache.extraction.options import ExtractOptions
from featcache.extraction.recipe_files import BUILT_IN, RecipeEntry, read_recipe
from featcache.features.spec import FeatureSpec, per_caption, subject_of
from featcache.media.requests import DECODER_VERSION
from featcache.teachers import TEACHERS, find_teacher, installed_teachers
from featcache.teachers.base import CAPTIONS_ROLE, Teacher
from featcache.validation import validated


class Recipe:
    """Checked as it is made, before any model is looked for."""

    def __init__(
        self,
        options: ExtractOptions,
        bound: Mapping[str, FeatureSpec],
        own: Mapping[str, FeatureSpec] = {},
    ) -> None:
        """A feature that is needed but not named keeps the settings that it has in `bound`, and
        any keeps those that a rebuild chose for it in `own`. Given with a recipe, `features`
        chooses some of its own."""
        if not (options.features or options.recipe):
            raise InputError(
                f"Give --features (any of {','.join(TEACHERS)}, or module:attribute) "
                f"or --recipe ({', '.join(BUILT_IN)} or a YAML file)."
            )
        self.name, self._own = options.recipe_name, own
        self._bound, self._given = bound, _by_feature(options.settings)
        self._listed = read_recipe(options.recipe) if options.recipe else _named(options.features)
        chosen = options.features if options.recipe and options.features else self._listed
        for name in set(chosen) - self._listed.keys():
            raise InputError(unknown(f"feature of the recipe {self.name}", name, self._listed))
        self._entries = {name: entry for name, entry in self._listed.items() if name in chosen}
        self._roots: dict[str, Path] = {}  # where the code of a user's earlier feature lies
        self._teachers: dict[str, Teacher[Any]] = {}
        for name in list(self._entries):
            self._add(name)
        for name in self._given.keys() - self._entries.keys():
            raise InputError(
                f"The setting {name}.{next(iter(self._given[name]), '')} is for {name!r}, but this "
                f"run has: {', '.join(self._entries)}."
            )
        graph = {name: list(entry.inputs.values()) for name, entry in self._entries.items()}
        try:
            graphlib.TopologicalSorter(graph).prepare()
        except graphlib.CycleError as error:
            raise InputError(f"Features read one another: {' -> '.join(error.args[1])}.") from None

    def _add(self, name: str) -> None:
        """Make the feature's teacher, and add the features that it reads."""
        if name in self._teachers:
            return
        entry, self._teachers[name] = self._entries[name], self._teacher(name)
        reads = self._teachers[name].reads
        roles = [*reads.features, *[CAPTIONS_ROLE] * reads.captions]
        for role in entry.inputs.keys() - roles:
            raise InputError(unknown(f"input of {name}", role, roles))
        entry.inputs = {role: role for role in reads.features} | entry.inputs
        for read in entry.inputs.values():
            if read not in self._entries:
                self._entries[read] = self._listed.get(read) or self._as_bound(read, name)
            self._add(read)

    def _as_bound(self, name: str, reader: str) -> RecipeEntry:
        old = self._bound.get(name)
        if old is None and name not in TEACHERS and name not in installed_teachers():
            choices = {*self._entries, *self._bound, *TEACHERS} - {reader}
            raise InputError(f"{reader} reads another feature. {unknown('feature', name, choices)}")
        if old is None:
            return RecipeEntry(teacher=name)
        names = {spec.key: each for each, spec in self._bound.items()}
        inputs = {role: names.get(read.key, role) for role, read in old.inputs.items()}
        self._roots[name] = Path(old.weights.location)
        return RecipeEntry(teacher=old.teacher, settings=old.options | old.settings, inputs=inputs)

    def _teacher(self, name: str) -> Teacher[Any]:
        entry = self._entries[name]
        what = "feature" if entry.teacher == name else "teacher"
        teacher = find_teacher(entry.teacher, what, self._roots.get(name))
        settings = self._shared(teacher.shares_model_with or "", teacher.shared_settings)
        settings |= self._settings(name)
        if leader := self._leader(teacher.shares_model_with):  # one that repeats it also follows it
            theirs, own = (
                self._entries[leader].settings,
                self._kept(name) | self._given.get(name, {}),
            )
            for setting in (entry.settings.keys() & teacher.shared_settings) - own.keys():
                if entry.settings[setting] == theirs.get(setting):
                    settings[setting] = self._settings(leader)[setting]
        return teacher.of(validated(teacher.settings_type, settings, f"{name}."))

    def _settings(self, name: str) -> dict[str, Any]:
        return self._entries[name].settings | self._kept(name) | self._given.get(name, {})

    def _earlier(self, name: str) -> FeatureSpec | None:
        branches = (spec for each, spec in self._own.items() if each.startswith(f"{name}."))
        old = self._own.get(name) or next(branches, None)
        # A user's own teacher is recorded by its module's name, however it was written.
        teacher = self._entries[name].teacher.rpartition(":")[2]
        return old if old and old.teacher.rpartition(":")[2] == teacher else None

    def _stated(self, name: str) -> dict[str, Any]:
        if name in self._listed:
            return self._listed[name].settings
        return old.stated if (old := self._earlier(name)) else {}

    def _kept(self, name: str) -> dict[str, Any]:
        if (old := self._earlier(name)) is None:
            return {}
        settings, stated = old.options | old.settings, to_jsonable_python(self._stated(name))
        edited = {setting for setting in stated if stated[setting] != old.stated.get(setting)}
        return {setting: settings[setting] for setting in (settings.keys() & old.chosen) - edited}

    def _chosen(self, name: str) -> set[str]:
        return self._kept(name).keys() - self._given.get(name, {}).keys()

    def _leader(self, teacher: str | None) -> str | None:
        names = [name for name, entry in self._entries.items() if entry.teacher == teacher]
        return teacher if teacher in names else next(iter(names), None)

    def _shared(self, teacher: str, shared: tuple[str, ...]) -> dict[str, Any]:
        """The `shared` settings of that teacher's feature in this run, or else in the dataset."""
        if leader := self._leader(teacher):
            settings = self._settings(leader)
        else:
            old = self._bound.get(teacher)
            settings = old.options | old.settings if old else {}
        return {name: settings[name] for name in shared if name in settings}

    def specs(self, resolver: Resolver) -> dict[str, FeatureSpec]:
        """By name, each after the features that it reads."""
        made: dict[str, dict[str, FeatureSpec]] = {}

        def branches_of(name: str) -> dict[str, FeatureSpec]:
            """A feature that reads one that fans out does so too. "" is the only branch if none."""
            if name not in made:
                teacher = self._teachers[name]
                inputs = {r: branches_of(read) for r, read in self._entries[name].inputs.items()}
                own, inherited = (
                    teacher.branches(),
                    {tuple(b) for b in inputs.values() if "" not in b},
                )
                if len(inherited) + bool(own) > 1:
                    raise InputError(f"{name} would fan out in two different ways.")
                branches = tuple(own) or next(iter(inherited), ("",))
                made[name] = {
                    branch: self._spec(
                        name,
                        own.get(branch, teacher),
                        {role: read.get(branch) or read[""] for role, read in inputs.items()},
                        resolver,
                    )
                    for branch in branches
                }
            return made[name]

        for name in self._entries:
            branches_of(name)
        return {
            f"{name.removesuffix(f'.{branch}')}.{branch}" if branch else name: spec
            for name, branches in made.items()
            for branch, spec in branches.items()
        }

    def _spec(
        self, name: str, teacher: Teacher[Any], inputs: dict[str, FeatureSpec], resolver: Resolver
    ) -> FeatureSpec:
        reads, entry = teacher.reads, self._entries[name]
        for role, read in inputs.items():
            kinds = (
                ("text", "transcript") if role == CAPTIONS_ROLE else teacher.readable_kinds(role)
            )
            if read.kind not in kinds:
                raise InputError(
                    f"{name} reads a {' or a '.join(kinds)} as its {role}, which "
                    f"{entry.inputs[role]} is not."
                )
        own = {
            "media": reads.media,
            "captions": reads.captions and CAPTIONS_ROLE not in inputs,
            "text": reads.text,
            "id": reads.id,
        }
        subject = subject_of([*filter(own.get, own), *(read.subject for read in inputs.values())])
        if reads.media and per_caption(subject):
            raise InputError(
                f"{name} would decode a file again for each of its captions. Have it read a "
                "feature of the frames or the sound instead."
            )
        return FeatureSpec(
            teacher=teacher.name or entry.teacher,
            versions=teacher.versions() | ({"decoder": DECODER_VERSION} if reads.media else {}),
            settings=teacher.keyed_settings(),
            options=teacher.settings.model_dump(mode="json", include=set(teacher.settings.unkeyed)),
            chosen=tuple(sorted(self._chosen(name))),
            stated=to_jsonable_python(self._stated(name)),
            checkpoint=teacher.checkpoint(resolver),
            inputs=inputs,
            subject=subject,
            kind=teacher.kind,
        )


def _named(features: tuple[str, ...]) -> dict[str, RecipeEntry]:
    """`module:attribute` takes the name of its attribute."""
    entries: dict[str, RecipeEntry] = {}
    for teacher in features:
        name = teacher.rpartition(":")[2]
        if entries.setdefault(name, RecipeEntry(teacher=teacher)).teacher != teacher:
            raise InputError(f"Two features would be named {name!r}. Name them in a recipe.")
    return entries


def _by_feature(settings: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    """From {"clip.num_frames": 32} or {"clip": {"num_frames": 32}}."""
    given: dict[str, dict[str, Any]] = {}
    for dotted, value in settings.items():
        name, _, setting = dotted.rpartition(".")
        if not name and not isinstance(value, dict):
            raise InputError(
                f"Write a setting with its feature, as in clip.num_frames; got {dotted!r}."
            )
        given.setdefault(name or dotted, {}).update({setting: value} if name else value)
    return given
