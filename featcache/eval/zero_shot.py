"""Zero-shot retrieval: each caption against the mean of each clip's frame embeddings."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from featcache.errors import InputError, unknown
from featcache.eval.retrieval import rank_metrics, retrieval_ranks
from featcache.features.outcomes import Status
from featcache.features.pooling import pooled_vectors
from featcache.features.reader import Feature
from featcache.features.snapshot import Snapshot
from featcache.features.values import Array


@dataclass(frozen=True)
class Evaluation:
    t2v: dict[str, float]
    v2t: dict[str, float]
    dataset: str
    split: str
    gallery: int
    queries: int
    left_out: dict[str, int]  # items without a usable value, by status
    features: list[str]


def evaluate_zero_shot(data: Snapshot, split: str | None = None) -> Evaluation:
    """By default on the split "test", or on everything if the dataset has no splits."""
    clips, texts = _features(data)
    split, chosen = _split(data, split)
    chosen &= ~data.items.is_query
    usable = chosen & clips.rows.where(Status.OK)
    owners = data.items.owners("captions")
    if (usable[owners] & texts.rows.where(Status.PENDING)).any():
        raise InputError(f"Some captions have no {texts.name} value yet. {_how_to_extract(data)}")
    gallery, queries = np.flatnonzero(usable), np.flatnonzero(usable[owners])
    if not len(queries):
        raise InputError(
            f"No item of the split {split!r} has both a caption and a {clips.name} value."
        )
    ranks = retrieval_ranks(
        pooled_vectors(texts, queries),
        pooled_vectors(clips, gallery),
        np.searchsorted(gallery, owners[queries]),
    )
    left_out = Counter(
        clips.rows.outcome(p).status.value for p in np.flatnonzero(chosen & ~usable).tolist()
    )
    return Evaluation(
        t2v=rank_metrics(ranks[0]),
        v2t=rank_metrics(ranks[1]),
        dataset=data.name,
        split=split,
        gallery=len(gallery),
        queries=len(queries),
        left_out=dict(left_out),
        features=[clips.name, texts.name],
    )


def _features(data: Snapshot) -> tuple[Feature, Feature]:
    """Frames and captions from one model, under their usual names if possible."""
    if not data.items.captions:
        raise InputError(
            f"The dataset {data.name!r} has no captions to use as queries. Extract from a manifest "
            "with `id` and `caption` columns: featcache extract captions.csv --recipe zero-shot"
        )
    specs = data.record.bindings
    clips = data.made_by("clip")
    texts = [name for name in data.made_by("clip_text") if specs[name].kind == "fixed"]
    for clip in clips:
        for text in texts:
            if specs[clip].weights.identity == specs[text].weights.identity:
                return data[clip], data[text]
    problem = "come from different models" if clips and texts else "are both needed"
    raise InputError(f"clip and clip_text (pooled) {problem}. {_how_to_extract(data)}")


def _how_to_extract(data: Snapshot) -> str:
    return f"Run: featcache extract SOURCE --recipe zero-shot --store {data.store.root}"


def _split(data: Snapshot, split: str | None) -> tuple[str, Array]:
    splits = np.array(data.items.table["split"].fill_null("").to_pylist())
    names = set(splits.tolist()) - {""}
    split = split.lower() if split else "test" if names else "all"
    if split in names:
        return split, splits == split
    if split == "all":
        return split, np.ones(len(splits), bool)
    raise InputError(unknown("split", split, [*names, "all"]) + " Name one with --split.")
