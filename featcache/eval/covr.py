"""Composed video retrieval: each query's vector against the gallery's, from the cache alone."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow.compute as pc
from pydantic import BaseModel, ConfigDict

from featcache.backbones.endpoint import Access, checked_url, checked_variable
from featcache.errors import InputError, unknown
from featcache.eval.covr_features import CovrFeatures, Trace, covr_features, how_to_extract
from featcache.eval.covr_judge import Judgement, judge_traces
from featcache.eval.retrieval import TIE, recall_intervals, recalls_at
from featcache.eval.selection import choose_split, splits_of
from featcache.features.outcomes import Status
from featcache.features.snapshot import Snapshot
from featcache.features.values import Array

GALLERIES = ("all", "targets")
_RECALLS = (1, 5, 10, 50)
_SCORES_AT_ONCE = 2**24


class CovrSettings(BaseModel):
    model_config = ConfigDict(extra="forbid", defer_build=True)

    gallery: str = "all"
    judge_endpoint: str | None = None
    judge_model: str | None = None
    judge_key_variable: str | None = None


@dataclass(frozen=True)
class CovrEvaluation:
    recall: dict[str, float]  # in percent, over all `queries`
    intervals: dict[str, list[float]]  # 95 %, over samples of the queries
    dataset: str
    split: str
    queries: int
    failed_queries: dict[str, int]  # counted as misses, by cause
    gallery_of: str  # one of GALLERIES
    gallery: int  # clips ranked, before a query's own reference is left out
    left_out: dict[str, int]  # clips without a usable vector, by status
    method: dict[str, Any]  # the model, and the settings that name the variant
    unstructured_traces: int  # asked for in slots, and used as the model wrote them
    features: list[str]
    judge: Judgement | None


def evaluate_covr(
    data: Snapshot,
    split: str | None = None,
    *,
    gallery: str = "all",
    judge_endpoint: str | None = None,
    judge_model: str | None = None,
    judge_key_variable: str | None = None,
) -> CovrEvaluation:
    """By default the queries of the split "test", or all if the dataset has no splits."""
    if gallery not in GALLERIES:
        raise InputError(unknown("gallery", gallery, GALLERIES))
    access = _access(judge_endpoint, judge_model, judge_key_variable)
    split, queries, targets, clips = _choose(data, split, gallery)
    features = covr_features(data)
    for feature, positions in ((features.gallery, clips), (features.queries, queries)):
        if waiting := feature.rows.where(Status.PENDING)[positions].sum():
            raise InputError(f"{waiting:,} items lack {feature.name}. {how_to_extract(data)}")
    usable, answered = (feature.rows.where(Status.OK) for feature in features[:2])
    contents = np.asarray(
        pc.dictionary_encode(data.items.fingerprints("media")).indices.fill_null(-1)
    )
    failed: Counter[str] = Counter()
    sound = answered[queries] & usable[targets] & (contents[queries] != contents[targets])
    for query, target in zip(queries[~sound].tolist(), targets[~sound].tolist(), strict=True):
        failed[_cause(features, query, target)] += 1
    ranks, ranked = np.full(len(queries), np.inf), clips[usable[clips]]
    if sound.any():
        ranks[sound] = composed_ranks(
            features.queries.gather(queries[sound]),
            features.gallery.gather(ranked),
            np.searchsorted(ranked, targets[sound]),
            contents[queries[sound]],
            contents[ranked],
        )
    method, reasoned = _method(features), queries[answered[queries]]
    traces = [Trace.of({"trace": features.reasoning.rows.field(at, "trace")}) for at in reasoned]
    if access and method["strategy"] == "direct":
        raise InputError("There are no traces to judge: the queries have strategy=direct.")
    edits = data.items.table["text"].take(reasoned).to_pylist()
    unusable = clips[~usable[clips]].tolist()
    return CovrEvaluation(
        recall=recalls(ranks),
        intervals=recall_intervals(ranks, recalls=_RECALLS),
        dataset=data.name,
        split=split,
        queries=len(queries),
        failed_queries=dict(failed),
        gallery_of=gallery,
        gallery=len(ranked),
        left_out=dict(Counter(features.gallery.rows.outcome(at).status.value for at in unusable)),
        method=method,
        unstructured_traces=sum(not t.slots for t in traces) * (method.get("trace") == "slots"),
        features=[features.gallery.name, features.queries.name],
        judge=judge_traces(edits, [trace.text for trace in traces], access) if access else None,
    )


def composed_ranks(
    queries: Array, gallery: Array, targets: Array, references: Array, contents: Array
) -> Array:
    """The rank of each query's target, from 1, by dot product. Ties count against the match.

    A query's ranking leaves out the clips whose entry in `contents` is its entry in `references`.
    """
    ranks, step = np.empty(len(queries), np.int64), max(1, _SCORES_AT_ONCE // len(gallery))
    for first in range(0, len(queries), step):
        block = slice(first, first + step)
        scores = queries[block] @ gallery.T
        ahead = scores >= np.take_along_axis(scores, targets[block, None], 1) - TIE
        ranks[block] = (ahead & (contents != references[block, None])).sum(axis=1)
    return ranks


def recalls(ranks: Array) -> dict[str, float]:
    """In percent. The mean is of the first three, as published."""
    values = recalls_at(ranks, _RECALLS)
    values["mean"] = sum(list(values.values())[:3]) / 3
    return {name: round(value, 2) for name, value in values.items()}


def _choose(data: Snapshot, split: str | None, gallery: str) -> tuple[str, Array, Array, Array]:
    """The split's name, and the positions of its queries, of their targets and of its gallery."""
    items = data.items
    if not items.is_query.any():
        raise InputError(
            f"The dataset {data.name!r} has no composed queries. Extract from a CoVR benchmark, or "
            "from a manifest with the columns `text` and `target_id`."
        )
    split, chosen = choose_split(items, split)
    queries = np.flatnonzero(items.is_query & chosen)
    if not len(queries):
        raise InputError(f"The split {split!r} has no queries. Name another, or all, with --split.")
    target_ids = items.table["target_id"].take(queries).to_pylist()
    targets = np.array([items.positions.get(each, -1) for each in target_ids])
    for at in np.flatnonzero((targets < 0) | items.is_query[targets]):
        raise InputError(
            f"The target_id of {items.ids[queries[at]]!r}, {target_ids[at]!r}, is no clip of the "
            "dataset. Give each target a row of its own, without a target_id."
        )
    others = ~items.is_query & (chosen | (splits_of(items) == "")) & (gallery == "all")
    return split, queries, targets, np.union1d(targets, np.flatnonzero(others))


def _cause(features: CovrFeatures, query: int, target: int) -> str:
    for what, feature, at in (
        ("query", features.queries, query),
        ("target", features.gallery, target),
    ):
        if (status := feature.rows.outcome(at).status) != Status.OK:
            return f"{what} {status.value}"
    return "target is the reference"


def _method(features: CovrFeatures) -> dict[str, Any]:
    spec = features.reasoning.spec
    names = ["style", "temperature", "strategy"]
    names += {"direct": [], "reason": ["trace"]}.get(
        spec.settings["strategy"], ["trace", "num_traces"]
    )
    chosen = {name: spec.settings[name] for name in names}
    return {"model": spec.weights.name, **chosen, **features.queries.spec.settings}


def _access(endpoint: str | None, model: str | None, key_variable: str | None) -> Access | None:
    if not (endpoint or model or key_variable):
        return None
    if not (endpoint and model):
        raise InputError("A judge needs both an endpoint and a model's name.")
    try:
        access = Access(
            checked_url(endpoint), model, key_variable and checked_variable(key_variable)
        )
    except ValueError as error:
        raise InputError(f"The judge cannot be reached this way. {error}.") from None
    access.check()
    return access
