"""From feature names or a recipe, and settings, to the specs of a feature DAG."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml
from pydantic import BaseModel, ConfigDict

from featcache.backbones.checkpoints import Resolver
from featcache.datasets.tables import read_text
from featcache.errors import InputError, unknown
from featcache.extraction.options import ExtractOptions, validated
from featcache.features.spec import FeatureSpec
from featcache.media.requests import DECODER_VERSION
from featcache.teachers import TEACHERS
from featcache.teachers.base import Teacher

BUILT_IN = {path.stem: path for path in sorted(Path(__file__).with_name("recipes").glob("*.yaml"))}


class _Entry(BaseModel):
    model_config = ConfigDict(extra="forbid", defer_build=True)

    teacher: str
    settings: dict[str, Any] = {}
    inputs: dict[str, str] = {}  # the feature to read in each role, if not the one of that name


class Recipe:
    """Checked as it is made, before any model is looked for."""

    def __init__(self, options: ExtractOptions, bound: Mapping[str, FeatureSpec]) -> None:
        """A feature that is needed but not named keeps the settings that it has in `bound`."""
        if bool(options.features) == bool(options.recipe):
            raise InputError(
                f"Give either --features (any of {','.join(TEACHERS)}) "
                f"or --recipe ({', '.join(BUILT_IN)} or a YAML file)."
            )
        self.name = Path(options.recipe).stem if options.recipe else None
        self._bound = bound
        self._entries = {name: _Entry(teacher=name) for name in options.features}
        if options.recipe:
            self._entries = _read_recipe(options.recipe)
        for name in list(self._entries):
            self._add_inputs(name)
        for dotted, value in options.settings.items():
            self._set(dotted, value)
        self._teachers = {name: self._teacher(name) for name in self._entries}

    def _add_inputs(self, name: str) -> None:
        entry, roles = self._entries[name], self._teacher(name).reads.features
        for role in entry.inputs.keys() - roles:
            raise InputError(unknown(f"input of {name}", role, roles))
        for role in roles:
            read = entry.inputs.setdefault(role, role)
            if read not in self._entries:
                old = self._bound.get(read)
                settings = {"model": old.weights.name, **old.settings} if old else {}
                self._entries[read] = _Entry(
                    teacher=old.teacher if old else read, settings=settings
                )
                self._add_inputs(read)
            if self._entries[read].teacher != role:
                raise InputError(f"{name} reads a {role} feature, which {read} is not.")

    def _set(self, dotted: str, value: Any) -> None:
        name, _, setting = dotted.rpartition(".")
        if not name and isinstance(value, dict):
            name, values = dotted, value
        elif not name:
            raise InputError(
                f"Write a setting with its feature, as in clip.num_frames; got {dotted!r}."
            )
        else:
            values = {setting: value}
        if name not in self._entries:
            extracted = ", ".join(self._entries)
            raise InputError(
                f"The setting {dotted} is for {name!r}, but this run has: {extracted}."
            )
        self._entries[name].settings.update(values)

    def _teacher(self, name: str) -> Teacher[Any]:
        entry = self._entries[name]
        if entry.teacher not in TEACHERS:
            raise InputError(
                unknown("feature" if entry.teacher == name else "teacher", entry.teacher, TEACHERS)
            )
        teacher, settings = TEACHERS[entry.teacher], entry.settings
        partner = teacher.shares_model_with
        sharing = [other for other, e in self._entries.items() if e.teacher == partner]
        if sharing:
            model = self._teacher(partner if partner in sharing else sharing[0]).settings.model
            settings = {"model": model, **settings}
        elif partner is not None and partner in self._bound:
            settings = {"model": self._bound[partner].weights.name, **settings}
        return teacher(validated(teacher.settings_type, settings, f"{name}."))

    def specs(self, resolver: Resolver) -> dict[str, FeatureSpec]:
        """By name, each after the features that it reads."""
        specs: dict[str, FeatureSpec] = {}

        def spec_of(name: str) -> FeatureSpec:
            entry, teacher = self._entries[name], self._teachers[name]
            if name not in specs:
                decoder = {"decoder": DECODER_VERSION} if teacher.reads.media else {}
                specs[name] = FeatureSpec(
                    inputs={role: spec_of(read) for role, read in entry.inputs.items()},
                    teacher=entry.teacher,
                    versions=teacher.versions() | decoder,
                    settings=teacher.settings.model_dump(mode="json", exclude={"model"}),
                    checkpoint=teacher.checkpoint(resolver),
                    subject="captions" if teacher.reads.captions else "media",
                    kind=teacher.kind,
                )
            return specs[name]

        for name in self._entries:
            spec_of(name)
        return specs


class _TextLoader(yaml.BaseLoader):
    """Leaves every value as text for its setting to read, so `language: no` stays Norwegian."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if str(key.value) in seen:
                raise yaml.MarkedYAMLError(
                    problem=f"{key.value!r} twice", problem_mark=key.start_mark
                )
            seen.add(str(key.value))
        # A key with nothing after it counts as left out.
        return {key: value or {} for key, value in super().construct_mapping(node, deep).items()}


def _read_recipe(recipe: str) -> dict[str, _Entry]:
    path = BUILT_IN.get(recipe) or Path(recipe).expanduser()
    if not path.is_file():
        raise InputError(unknown("recipe", recipe, BUILT_IN) + " Or give the path of a YAML file.")
    try:
        document = yaml.load(read_text(path), _TextLoader)
    except yaml.YAMLError as error:
        raise InputError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from None
    if not isinstance(document, dict) or not all(isinstance(e, dict) for e in document.values()):
        raise InputError(f"{path} must map each feature's name to its `teacher` and `settings`.")
    return {n: validated(_Entry, {"teacher": n, **entry}, f"{n}.") for n, entry in document.items()}
