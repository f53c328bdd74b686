"""Matching a query's words against transcripts."""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from featcache.features.outcomes import WITH_VALUE
from featcache.features.reader import Feature
from featcache.features.segments import OFFSETS
from featcache.features.values import Array, Segment, Transcript

_COMMON_WORDS = """a about an and are as at be been by for from has have he her his i in into is it
its of on or our she some someone that the their them there they this to was we were what when where
which while who with you"""
_COMMON = frozenset(_COMMON_WORDS.split())
_COMMON_WEIGHT = 0.1
_NEIGHBOURS = 2  # a quotation may run over this many segments
# Thai, Lao, Tibetan, Burmese, Khmer, kana and Han are written without spaces.
_UNSPACED = re.compile("[\u0e00-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff]+")


class Match(NamedTuple):
    coverage: float  # the share of the query's words, weighted by rarity, spoken close together
    segment: Segment


class _Separators(dict[int, str]):
    """A translation table that, unlike a regex, keeps Indian vowel signs in their words."""

    def __missing__(self, code: int) -> str:
        self[code] = chr(code) if unicodedata.category(chr(code))[0] in "LMN" else " "
        return self[code]


_SEPARATORS = _Separators({ord("'"): "", 0x2019: "", 0x3C2: "\u03c3"})


def terms(text: str) -> set[str]:
    """Words without case, punctuation or a plural s; pairs of letters where there are no spaces."""
    text = unicodedata.normalize("NFKC", text).lower().translate(_SEPARATORS)
    pairs = {run[i : i + 2] for run in _UNSPACED.findall(text) for i in range(max(1, len(run) - 1))}
    words = _UNSPACED.sub(" ", text).split()
    return pairs | {w if w in _COMMON or len(w) < 4 else w.removesuffix("s") for w in words}


def may_match(query: str, feature: Feature) -> Array:
    """The positions whose text holds a part that one of the query's telling words could be.

    The stored texts are scanned as they lie, so only these need to be decoded and compared.
    """
    wanted, rows = terms(query), feature.rows
    pattern = "|".join(map(re.escape, wanted - _COMMON or wanted))
    found = np.zeros(len(rows.codes), bool)
    for segment, members in rows.by_segment(rows.where(*WITH_VALUE)) if pattern else ():
        offsets, text = (segment.array(name) for name in ("values" + OFFSETS, "values"))
        texts = pa.LargeStringArray.from_buffers(
            len(offsets) - 1, *map(pa.py_buffer, (offsets, text))
        )
        try:
            texts.validate(full=True)
            texts = pc.replace_substring_regex(pc.utf8_normalize(texts, "NFKC"), "['\u2019]", "")
            hits = np.asarray(pc.match_substring_regex(texts, pattern, ignore_case=True))
        except pa.ArrowException:  # damaged, which reading its rows will report
            hits = np.ones(len(texts), bool)
        found[members] = hits[rows.row[members]]
    return np.flatnonzero(found)


def match_words(query: str, transcripts: Sequence[Transcript], among: int = 0) -> list[Match]:
    """The best place in each transcript. They were picked from `among` in all."""
    wanted = terms(query)
    found = [[terms(segment.text) & wanted for segment in each.segments] for each in transcripts]
    frequency = Counter(term for segments in found for term in set().union(*segments))
    weights = {
        term: math.log1p(max(among, len(found)) / max(frequency[term], 1))
        * (_COMMON_WEIGHT if term in _COMMON else 1)
        for term in wanted
    }
    whole = sum(weights.values()) or 1.0

    def share(segments: list[set[str]]) -> float:
        return math.fsum(weights[term] for term in set().union(*segments)) / whole

    matches = []
    for transcript, segments in zip(transcripts, found, strict=True):
        first = max(range(len(segments)), key=lambda i: share(segments[i : i + _NEIGHBOURS]))
        near = range(first, min(first + _NEIGHBOURS, len(segments)))
        best = max(near, key=lambda i: share([segments[i]]))
        matches.append(
            Match(share(segments[first : first + _NEIGHBOURS]), transcript.segments[best])
        )
    return matches
