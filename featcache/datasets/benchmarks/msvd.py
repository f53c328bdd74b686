"""MSVD (Chen and Dolan, 2011), with the usual split lists."""

from collections.abc import Iterator

from featcache.datasets.benchmarks.annotations import Annotations
from featcache.datasets.benchmarks.benchmark import Benchmark
from featcache.datasets.benchmarks.entries import Clip
from featcache.datasets.benchmarks.split_lists import listed_clips


def _read(annotations: Annotations) -> Iterator[Clip]:
    if file := annotations.find("captions_msvd.json"):
        data = file.json()
    elif file := annotations.find("raw-captions.pkl"):
        data = file.pickle()
    else:
        return
    captions = {}
    for clip_id, own in file.mapping(data, "each video's captions").items():
        what = f"the captions of {clip_id}"
        if isinstance(own, list):  # the pickle has each caption as a list of words
            own = [" ".join(file.texts(c, what)) if isinstance(c, list) else c for c in own]
        captions[clip_id] = file.texts(own, what)
    yield from listed_clips(annotations, captions, ".avi")


MSVD = Benchmark(
    _read,
    "train_list.txt, val_list.txt and test_list.txt, with raw-captions.pkl or captions_msvd.json",
    clips={"train": 1200, "val": 100, "test": 670},
    captions={"test": 27_763},
    archives=("msvd_data.zip",),
)
