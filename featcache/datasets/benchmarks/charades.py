"""Charades (Sigurdsson et al., 2016). The caption is the script that was acted out."""

import re
from collections.abc import Iterator

from featcache.datasets.benchmarks.annotations import Annotations
from featcache.datasets.benchmarks.benchmark import Benchmark
from featcache.datasets.benchmarks.entries import Clip


def _read(annotations: Annotations) -> Iterator[Clip]:
    files = annotations.splits(train="Charades_v1_train.csv", test="Charades_v1_test.csv")
    for split, file in files:
        rows = file.rows("id", "script")
        if odd := [clip_id for clip_id, _ in rows if not re.fullmatch(r"\w{5}", clip_id)]:
            annotations.notes.append(
                f"{len(odd):,} ids in {file.path} are not five characters long "
                f"(first: {odd[0]!r}). A spreadsheet may have taken them for dates or numbers."
            )
        for clip_id, script in rows:
            yield Clip(clip_id, f"{clip_id}.mp4", split, (script,))


CHARADES = Benchmark(
    _read,
    "Charades_v1_train.csv and Charades_v1_test.csv",
    clips={"train": 7985, "test": 1863},
    archives=("Charades.zip",),
)
