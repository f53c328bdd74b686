"""Reading a recipe's YAML."""

from pathlib import Path
from typing import Any

import yaml
from pydantic import BaseModel, ConfigDict

from featcache.datasets.tables import read_text
from featcache.errors import InputError, unknown
from featcache.validation import validated

BUILT_IN = {path.stem: path for path in sorted(Path(__file__).with_name("recipes").glob("*.yaml"))}


class RecipeEntry(BaseModel):
    model_config = ConfigDict(extra="forbid", defer_build=True)

    teacher: str
    settings: dict[str, Any] = {}
    inputs: dict[str, str] = {}  # the feature to read in each role, if not the one of that name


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


def read_recipe(recipe: str) -> dict[str, RecipeEntry]:
    path = BUILT_IN.get(recipe) or Path(recipe).expanduser()
    if not path.is_file():
        raise InputError(unknown("recipe", recipe, BUILT_IN) + " Or give the path of a YAML file.")
    try:
        document = yaml.load(read_text(path), _TextLoader)
    except yaml.YAMLError as error:
        raise InputError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from None
    if not isinstance(document, dict) or not all(isinstance(e, dict) for e in document.values()):
        raise InputError(f"{path} must map each feature's name to its `teacher` and `settings`.")
    return {
        n: validated(RecipeEntry, {"teacher": n, **entry}, f"{n}.") for n, entry in document.items()
    }
