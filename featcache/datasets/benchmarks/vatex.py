"""VATEX (Wang et al., 2019) in English, with the retrieval split of Chen et al. (2020)."""

from collections.abc import Iterator

from featcache.datasets.benchmarks.annotations import Annotations
from featcache.datasets.benchmarks.benchmark import Benchmark
from featcache.datasets.benchmarks.entries import Clip
from featcache.datasets.benchmarks.split_lists import listed_clips

_OFFICIAL = {"vatex_training_v1.0.json": ["train"], "vatex_validation_v1.0.json": ["val", "test"]}


def _read(annotations: Annotations) -> Iterator[Clip]:
    if file := annotations.find("ref_captions.json"):
        data = file.mapping(file.json(), "each video's captions")
        captions = {i: file.texts(own, f"the captions of {i}") for i, own in data.items()}
        yield from listed_clips(annotations, captions, ".mp4")
        return
    for name, splits in _OFFICIAL.items():
        if file := annotations.find(name):
            records = file.json()
            (ids,) = file.columns(records, "videoID")
            pairs = zip(ids, file.values(records, "enCap"), strict=True)
            captions = {i: file.texts(own, f"'enCap' of {i}") for i, own in pairs}
            yield from listed_clips(annotations, captions, ".mp4", splits)


VATEX = Benchmark(
    _read,
    "train_list.txt, val_list.txt and test_list.txt, with ref_captions.json "
    f"(or {' and '.join(_OFFICIAL)})",
    clips={"train": 25_991, "val": 1500, "test": 1500},
    captions={"train": 259_910, "val": 15_000, "test": 15_000},
)
