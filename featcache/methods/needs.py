"""What a method reads, by role, and the settings that every method has. No torch."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Self

from pydantic import BaseModel, ConfigDict

from featcache.features.spec import FeatureSpec


@dataclass(frozen=True)
class Need:
    teachers: tuple[str, ...]  # the first is the one in the method's recipe
    serves: Callable[[FeatureSpec], bool] = lambda spec: True
    extract_with: tuple[str, ...] = ()  # settings that the recipe needs in order to serve it
    same_model_as: str | None = None  # an earlier role
    switch: str | None = None  # the setting that does without it; items may then lack it too
    optional: bool = False  # read if the dataset has it
    interchangeable: bool = False  # a trained model can read another such feature in its place


class MethodSettings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True, allow_inf_nan=False)

    features: dict[str, str] = {}  # the feature to read in a role, if not the one found for it

    def fitted_to(self, specs: Iterable[FeatureSpec]) -> Self:
        """With the settings filled in whose defaults depend on the dataset's features."""
        return self

    def needs(self, training: bool) -> dict[str, Need]:
        raise NotImplementedError


def is_pooled(spec: FeatureSpec) -> bool:
    return bool(spec.settings.get("output", "pooled") == "pooled")


def is_english(spec: FeatureSpec) -> bool:
    """One vector for each of the dataset's own captions."""
    return is_pooled(spec) and not spec.inputs


def shared_space(*families: str, media_optional: bool = False) -> dict[str, Need]:
    """Captions and media from one model, of the first family that the dataset has."""
    return {
        "text": Need(tuple(f"{family}_text" for family in families), is_english),
        "media": Need(
            families,
            lambda spec: spec.settings.get("output") != "tokens",
            same_model_as="text",
            optional=media_optional,
        ),
    }


class ZeroShotSettings(MethodSettings):
    def needs(self, training: bool) -> dict[str, Need]:
        return shared_space("clip", "clap")


def nested(settings: Mapping[str, Any]) -> dict[str, Any]:
    """With `features.frames=x` as {"features": {"frames": "x"}}."""
    plain = {name: value for name, value in settings.items() if not name.startswith("features.")}
    roles = {name.partition(".")[2]: settings[name] for name in settings if name not in plain}
    return plain | {"features": {**plain.get("features", {}), **roles}} if roles else plain
