"""What to extract. The names are the same in Python, on the command line and in flows."""

from typing import Any, Literal, TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from featcache.errors import InputError, unknown

M = TypeVar("M", bound=BaseModel)


class ExtractOptions(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    source: str = Field(min_length=1)
    store: str = Field(min_length=1)
    features: tuple[str, ...] = ()
    recipe: str | None = None
    settings: dict[str, Any] = {}  # {"clip.num_frames": 32}
    media: str | None = None
    name: str | None = Field(None, min_length=1)
    class_prompt: str | None = None
    device: Literal["auto", "cpu", "cuda"] = "auto"
    retry_failed: bool = False
    force: tuple[str, ...] = ()


def validated(model: type[M], values: dict[str, Any], prefix: str = "") -> M:
    """`model` from what a user wrote, with the first mistake put in a user's words."""
    try:
        return model.model_validate(values)
    except ValidationError as error:
        first = error.errors()[0]
        name = prefix + ".".join(map(str, first["loc"]))
        if first["type"] == "extra_forbidden":
            raise InputError(
                unknown("setting", name, (prefix + f for f in model.model_fields))
            ) from None
        cause = first["msg"].removeprefix("Value error, ").removesuffix(".")
        if first["type"] == "missing":
            raise InputError(f"{name} has no default. Give it with --set {name}=VALUE.") from None
        # A setting that can hold a secret is never echoed.
        field = model.model_fields.get(str(first["loc"][0])) if first["loc"] else None
        shown = f"value {first['input']!r}" if field and field.repr else "settings"
        raise InputError(f"Bad {shown} for {name.rstrip('.')}. {cause}.") from None
