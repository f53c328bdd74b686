"""Checking what a user wrote against a model of settings."""

from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from featcache.errors import InputError, unknown

M = TypeVar("M", bound=BaseModel)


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
