"""Indic-CLAP's protocol: each language alone, fidelity to the teacher, and the modality gap."""

import statistics
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from featcache.eval.measures import Gallery, Measures, Scorer, ZeroShotScorer
from featcache.eval.retrieval import retrieval_ranks
from featcache.eval.selection import Selection
from featcache.features.values import Array, unit_length


def fidelity(students: Array, teachers: Array, sources: Array) -> float:
    """How often a translation is closest to its own source among all the teacher's captions."""
    ranks, _ = retrieval_ranks(lambda t, v: students[t] @ teachers[v].T, sources, len(teachers))
    return round(100 * float(np.mean(ranks == 1)), 2)


def modality_gap(media: Array, text: Array, student: Array) -> dict[str, float]:
    """Of matched unit rows. The position is 0 at the media's centroid and 1 at the text's."""
    rows = {"media": media, "text": text, "student": student}
    centres = {name: each.mean(0) for name, each in rows.items()}
    gap = centres["text"] - centres["media"]
    figures = {"position": (centres["student"] - centres["media"]) @ gap / max(gap @ gap, 1e-12)}
    for a, b in (("media", "text"), ("media", "student"), ("text", "student")):
        figures[f"centroids_{a}_{b}"] = unit_length(centres[a]) @ unit_length(centres[b])
        figures[f"matched_{a}_{b}"] = np.einsum("ij,ij->i", rows[a], rows[b]).mean()
    return {name: round(float(value), 4) for name, value in figures.items()}


class _Remembering:
    """Encodes each language's captions once, for all the figures."""

    def __init__(self, scorer: Scorer, selection: Selection, languages: Sequence[str]) -> None:
        self.at_once, self.items, self.score = scorer.at_once, scorer.items, scorer.score
        self.captions = {code: at for code in languages if len(at := selection.captions(code))}
        self.vectors = {c: unit_length(scorer.texts(at, c)) for c, at in self.captions.items()}

    def texts(self, captions: Array, role: str) -> Array:
        vectors: Array = self.vectors[role][np.searchsorted(self.captions[role], captions)]
        return vectors


def by_language(
    scorer: Scorer, selection: Selection, languages: Sequence[str]
) -> tuple[dict[str, Measures], list[tuple[Array, Array]]]:
    """Each language's figures; and its caption positions with the student's vectors."""
    data, student = selection.inputs.data, _Remembering(scorer, selection, languages)
    gallery = Gallery(student, selection) if "media" in data.features else None
    english = np.setdiff1d(selection.captions(), selection.class_prompts())
    teachers = ZeroShotScorer(data).texts(english, "text") if len(english) else None
    figures = {}
    for code, captions in student.captions.items():
        figures[code] = gallery.measure(code, grouped=False) if gallery else Measures()
        if teachers is not None and len(asked := np.intersect1d(captions, english)):
            share = fidelity(student.texts(asked, code), teachers, np.searchsorted(english, asked))
            figures[code] = replace(figures[code], fidelity=share, queries=len(asked))
    return figures, [(at, student.vectors[code]) for code, at in student.captions.items()]


def against_teacher(selection: Selection, encoded: list[tuple[Array, Array]]) -> dict[str, Any]:
    """The teacher's own figures in English, and where the student's vectors lie."""
    data = selection.inputs.data
    if "media" not in data.features:
        return {}
    teacher, (captions, student) = (
        ZeroShotScorer(data),
        map(np.concatenate, zip(*encoded, strict=True)),
    )
    media = teacher.items(data.items.owners("captions")[captions])["vectors"]
    return {
        "teacher": Gallery(teacher, selection).measure(grouped=False),
        "gap": modality_gap(media, teacher.texts(captions, "text"), student),
    }


def mean_measures(each: Sequence[Measures]) -> Measures:
    """The plain mean over languages."""

    def mean(values: list[Any]) -> Any:
        if not (values := [value for value in values if value not in (None, {})]):
            return None
        if isinstance(values[0], dict):
            return {name: mean([value[name] for value in values]) for name in values[0]}
        return round(statistics.fmean(values), 2)

    names = ("t2v", "v2t", "rsum", "accuracy", "fidelity")
    means = {name: mean([getattr(measures, name) for measures in each]) for name in names}
    return Measures(
        **{name: value for name, value in means.items() if value is not None},
        queries=sum(measures.queries for measures in each),
        classes=max(measures.classes for measures in each),
    )
