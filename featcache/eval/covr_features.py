"""Finding CoVR-R's features in a dataset, and reading the traces of its queries."""

import json
from dataclasses import dataclass
from typing import NamedTuple

from featcache.errors import InputError
from featcache.features.reader import Feature
from featcache.features.snapshot import Snapshot
from featcache.features.spec import FeatureSpec
from featcache.features.values import Fields


@dataclass(frozen=True)
class Trace:
    text: str  # as the model was then shown it; empty with strategy=direct
    slots: dict[str, list[str]] | None  # None for prose, and for a reply that was not valid
    cut_off: bool
    drafts: list[str]  # that it was merged from

    @classmethod
    def of(cls, fields: Fields) -> "Trace":
        """From the fields of a `covr_query` row."""
        return cls(**json.loads(fields["trace"].tobytes()))


class CovrFeatures(NamedTuple):
    gallery: Feature  # vectors
    queries: Feature  # vectors
    reasoning: Feature  # the descriptions and traces that `queries` was pooled from


def covr_features(data: Snapshot) -> CovrFeatures:
    """The first pair whose vectors can be compared, under the usual names if possible."""
    specs, problem = data.record.bindings, "The dataset lacks CoVR-R's features"
    for query in data.made_by("covr_query_vector"):
        for gallery in data.made_by("covr_gallery_vector"):
            if not (difference := _difference(specs[gallery], specs[query])):
                reasoning = data.read("covr_query", specs[query].inputs["covr_query"])
                return CovrFeatures(data[gallery], data[query], reasoning)
            problem = f"{gallery} and {query} cannot be compared: they differ in {difference}"
    raise InputError(f"{problem}. {how_to_extract(data)}")


def _difference(gallery: FeatureSpec, query: FeatureSpec) -> str | None:
    described, imagined = gallery.inputs["qwen_caption"], query.inputs["covr_query"]
    pairs = {
        "their model": (described.weights.identity, imagined.weights.identity),
        "style": (described.settings["style"], imagined.settings["style"]),
        **{name: (value, query.settings[name]) for name, value in gallery.settings.items()},
        "the version of their pooling": (gallery.versions, query.versions),
        "the teachers that they read": (
            (described.teacher, imagined.teacher),
            ("qwen_caption", "covr_query"),
        ),
    }
    return next((name for name, (one, other) in pairs.items() if one != other), None)


def how_to_extract(data: Snapshot) -> str:
    return data.history.how_to_extract("--recipe", "covr-r")
