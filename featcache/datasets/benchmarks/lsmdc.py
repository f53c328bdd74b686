"""LSMDC (Rohrbach et al., 2017), with the 1,000 public test clips."""

import csv
from collections.abc import Iterator

from featcache.datasets.benchmarks.annotations import Annotations
from featcache.datasets.benchmarks.benchmark import Benchmark
from featcache.datasets.benchmarks.entries import Clip
from featcache.datasets.tables import row_error

_FILES = {
    "train": "LSMDC16_annos_training.csv",
    "val": "LSMDC16_annos_val.csv",
    "test": "LSMDC16_challenge_1000_publictect.csv",  # sic
}


def _read(annotations: Annotations) -> Iterator[Clip]:
    for split, file in annotations.splits(**_FILES):
        for number, line in file.lines():
            fields = _fields(line)
            clip_id = fields[0].strip()
            movie = clip_id.rpartition("_")[0]
            if len(fields) < 5 or not movie:
                cause = "expected a clip id, four times and a sentence, separated by tabs."
                raise row_error(file.path, number, cause)
            captions = tuple(sentence.strip() for sentence in fields[5:6])
            yield Clip(clip_id, f"{movie}/{clip_id}.avi", split, captions)


def _fields(line: str) -> list[str]:
    """Quotes are plain text in the published files. A spreadsheet adds its own on saving."""
    is_quoted = line.startswith('"') or ('\t"' in line and '""' in line)
    return next(csv.reader([line], delimiter="\t")) if is_quoted else line.split("\t")


LSMDC = Benchmark(
    _read,
    "{train}, {val} and {test}".format(**_FILES),
    clips={"test": 1000},
    captions={"train": 101_079, "val": 7408, "test": 1000},
)
