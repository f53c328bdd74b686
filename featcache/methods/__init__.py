"""Retrieval models that read cached features. Adding one takes a module and a line here."""

import importlib
from typing import TYPE_CHECKING, Any

from featcache.errors import InputError, unknown

if TYPE_CHECKING:
    from featcache.methods.model import Model

# Named, not imported, because they import torch. Each is also the name of a recipe.
METHODS = {
    "clip4clip": "clip4clip:Clip4Clip",
    "avigate": "save:Avigate",
    "save": "save:Save",
    "eaglenet": "eaglenet:EagleNet",
    "indic-clap": "indic_clap:IndicClap",
}


def find_method(name: str) -> "type[Model[Any]]":
    if name not in METHODS:
        raise InputError(unknown("method to train", name, METHODS))
    module, _, attribute = METHODS[name].partition(":")
    method: type[Model[Any]] = getattr(importlib.import_module(f"{__name__}.{module}"), attribute)
    return method
