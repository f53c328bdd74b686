"""Clotho, version 2 (Drossos et al., 2020)."""

from collections.abc import Iterator

from featcache.datasets.benchmarks.annotations import Annotations
from featcache.datasets.benchmarks.benchmark import Benchmark
from featcache.datasets.benchmarks.entries import Clip

_PARTS = {"train": "development", "val": "validation", "test": "evaluation"}
_FILES = {split: f"clotho_captions_{part}.csv" for split, part in _PARTS.items()}


def _read(annotations: Annotations) -> Iterator[Clip]:
    for split, file in annotations.splits(**_FILES):
        others = tuple(name for pair in _PARTS.items() if pair[0] != split for name in pair)
        for name, *captions in file.rows("file_name", *(f"caption_{n}" for n in range(1, 6))):
            # A few names are in two splits, for different recordings.
            path = f"{_PARTS[split]}/{name}"
            yield Clip(path, path, split, tuple(captions), never_in=others)


CLOTHO = Benchmark(
    _read,
    "{train}, {val} and {test}".format(**_FILES),
    clips={"train": 3839, "val": 1045, "test": 1045},
    is_audio=True,
)
