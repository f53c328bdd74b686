"""Retrieval and classification figures for a selection, from anything that scores pairs."""

from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, Protocol

import numpy as np

from featcache.eval.retrieval import (
    TIE,
    Metrics,
    Score,
    rank_metrics,
    recall_intervals,
    retrieval_ranks,
)
from featcache.eval.selection import Selection
from featcache.features.pooling import pooled_vectors
from featcache.features.snapshot import Snapshot
from featcache.features.values import Array

_KEPT_BYTES = 2**28  # of encoded items; a larger gallery is encoded twice
_QUERIES_NAMED = 5
_MAPPED_ITEMS = 10_000  # the pages of a larger gallery are let go block by block


class Scorer(Protocol):
    at_once: tuple[int, int]  # texts and items

    def texts(self, captions: Array, role: str) -> Array:
        """A vector for each."""

    def items(self, positions: Array) -> dict[str, Any]:
        """Arrays or tensors with a row for each."""

    def score(self, texts: Array, items: dict[str, Any]) -> Array: ...


class ZeroShotScorer:
    """The cosine of a caption and the mean of an item's unit vectors. It needs no torch."""

    at_once = (4096, 2048)

    def __init__(self, data: Snapshot) -> None:
        self._data = data

    def texts(self, captions: Array, role: str) -> Array:
        return pooled_vectors(self._data[role], captions)

    def items(self, positions: Array) -> dict[str, Any]:
        return {"vectors": pooled_vectors(self._data["media"], positions)}

    def score(self, texts: Array, items: dict[str, Any]) -> Array:
        scores: Array = texts @ items["vectors"].T
        return scores


@dataclass(frozen=True)
class Query:
    caption: str
    id: str  # of the item that it describes
    rank: int


@dataclass(frozen=True)
class Measures:
    """In percent. A figure is empty or None where the dataset has nothing for it."""

    t2v: Metrics = field(default_factory=dict)
    v2t: Metrics = field(default_factory=dict)
    rsum: float | None = None  # of the recalls in both directions
    intervals: dict[str, dict[str, list[float]]] = field(default_factory=dict)  # by direction
    queries: int = 0
    accuracy: float | None = None  # of classification by the class prompts
    classes: int = 0
    fidelity: float | None = None
    best_queries: list[Query] = field(default_factory=list)
    worst_queries: list[Query] = field(default_factory=list)


class Gallery:
    """Items encoded block by block, as they are first scored."""

    def __init__(self, scorer: Scorer, selection: Selection) -> None:
        self.scorer, self._selection, self._size = scorer, selection, scorer.at_once[1]
        first = self._encode(0)
        kept = max(1, _KEPT_BYTES // sum(part.nbytes for part in first.values()))
        self._block = lru_cache(kept)(lambda number: self._encode(number) if number else first)

    def _encode(self, number: int) -> dict[str, Any]:
        items, data = self._selection.items, self._selection.inputs.data
        encoded = self.scorer.items(items[number * self._size :][: self._size])
        for role in data if len(items) > _MAPPED_ITEMS else ():
            for segment in data[role].rows.segments:
                segment.release()
        return encoded

    def against(self, vectors: Array) -> Score:
        def score(texts: slice, items: slice) -> Array:
            number, first = divmod(items.start, self._size)
            rows = slice(first, first + items.stop - items.start)
            some = {name: part[rows] for name, part in self._block(number).items()}
            return self.scorer.score(vectors[texts], some)

        return score

    def measure(self, role: str = "text", grouped: bool = True) -> Measures:
        """Class prompts classify, and all other captions retrieve."""
        prompts, captions = self._selection.class_prompts(), self._selection.captions(role)
        figures = self._retrieval(np.setdiff1d(captions, prompts), role, grouped)
        prompts[~np.isin(prompts, captions)] = -1
        return Measures(**figures, **self._classification(prompts, role))

    def _retrieval(self, captions: Array, role: str, grouped: bool) -> dict[str, Any]:
        if not len(captions):
            return {}
        items, table = self._selection.items, self._selection.inputs.data.items
        owners = np.searchsorted(items, table.owners("captions")[captions])
        score = self.against(self.scorer.texts(captions, role))
        by_text, by_item = retrieval_ranks(score, owners, len(items), self.scorer.at_once, grouped)
        t2v, v2t = rank_metrics(by_text), rank_metrics(by_item)
        asked = captions, owners, by_text
        better, worse = np.array_split(np.argsort(by_text, kind="stable"), 2)
        return {
            "t2v": t2v,
            "v2t": v2t,
            "rsum": round(t2v["SumR"] + v2t["SumR"], 2),
            "intervals": {
                "t2v": recall_intervals(by_text, owners),
                "v2t": recall_intervals(by_item),
            },
            "queries": len(captions),
            "best_queries": self._first_queries(better, *asked),
            "worst_queries": self._first_queries(worse[::-1], *asked),
        }

    def _first_queries(
        self, order: Array, captions: Array, owners: Array, ranks: Array
    ) -> list[Query]:
        """One for each item."""
        table = self._selection.inputs.data.items
        firsts = np.sort(np.unique(owners[order], return_index=True)[1])[:_QUERIES_NAMED]
        texts = table.captions.take(captions[order[firsts]]).to_pylist()
        ids = table.column("id").take(self._selection.items[owners[order[firsts]]]).to_pylist()
        return list(map(Query, texts, ids, ranks[order[firsts]].tolist()))

    def _classification(self, prompts: Array, role: str) -> dict[str, Any]:
        labelled = np.flatnonzero(prompts >= 0)
        if not len(labelled):
            return {}
        written = np.asarray(self._selection.inputs.data.items.captions.take(prompts[labelled]))
        _, firsts, classes = np.unique(written, return_index=True, return_inverse=True)
        score, right = self.against(self.scorer.texts(prompts[labelled[firsts]], role)), 0
        for start in range(0, len(prompts), self._size):
            block = slice(start, min(start + self._size, len(prompts)))
            here = (block.start <= labelled) & (labelled < block.stop)
            scores = score(slice(0, len(firsts)), block)[:, labelled[here] - start]
            own = scores[classes[here], np.arange(here.sum())]
            right += int(((scores >= own - TIE).sum(0) == 1).sum())
        return {"accuracy": round(100 * right / len(labelled), 2), "classes": len(firsts)}
