"""MSR-VTT (Xu et al., 2016), and its 1k-A test set (Yu et al., 2018)."""

from collections import defaultdict
from collections.abc import Iterator
from functools import partial

from featcache.datasets.benchmarks.annotation_file import AnnotationFile
from featcache.datasets.benchmarks.annotations import Annotations
from featcache.datasets.benchmarks.benchmark import Benchmark
from featcache.datasets.benchmarks.entries import SPLITS, Clip
from featcache.datasets.benchmarks.split_lists import captioned

_WHOLE = "MSRVTT_data.json"
_PARTS = ("train_val_videodatainfo.json", "test_videodatainfo.json")
_CAPTIONS = f"{_WHOLE} (or {' and '.join(_PARTS)})"
_1KA = "MSRVTT_JSFUSION_test.csv"
_ARCHIVES = ("train_val_annotation.zip", "msrvtt_data.zip")


def _caption_files(annotations: Annotations) -> list[AnnotationFile]:
    whole = annotations.find(_WHOLE)
    return [whole] if whole else list(filter(None, map(annotations.find, _PARTS)))


def _parse(file: AnnotationFile) -> tuple[object, dict[str, list[str]]]:
    """The records of the videos, and their captions."""
    data = file.mapping(file.json(), "'videos' and 'sentences'")
    captions = defaultdict(list)
    ids, sentences = file.columns(data.get("sentences"), "video_id", "caption")
    for video_id, sentence in zip(ids, sentences, strict=True):
        captions[video_id].append(sentence)
    return data.get("videos"), captions


def _official(annotations: Annotations) -> Iterator[Clip]:
    for file in _caption_files(annotations):
        videos, captions = _parse(file)
        for video_id, written in zip(*file.columns(videos, "video_id", "split"), strict=True):
            split = "val" if written == "validate" else written
            if split not in SPLITS:
                raise file.error(f"{video_id} has the split {written!r}.")
            own = tuple(filter(None, captions.pop(video_id, ())))
            yield Clip(video_id, f"{video_id}.mp4", split, own)


def _with_1ka(train_list: str, annotations: Annotations) -> Iterator[Clip]:
    if (train := annotations.find(train_list)) and (files := _caption_files(annotations)):
        captions: dict[str, list[str]] = {}
        for file in files:
            captions |= _parse(file)[1]
        ids = (video_id for (video_id,) in train.rows("video_id"))
        yield from captioned(train, ids, "train", captions, ".mp4")
    if test := annotations.find(_1KA):
        for video_id, sentence in test.rows("video_id", "sentence"):
            yield Clip(video_id, f"{video_id}.mp4", "test", (sentence,))


def _tested_on_1ka(train_list: str, num_train: int) -> Benchmark:
    return Benchmark(
        partial(_with_1ka, train_list),
        f"{_1KA} for test, and {train_list} with {_CAPTIONS} for train",
        clips={"train": num_train, "test": 1000},
        captions={"train": 20 * num_train, "test": 1000},
        archives=_ARCHIVES,
    )


NINE_K = _tested_on_1ka("MSRVTT_train.9k.csv", 9000)
SEVEN_K_1KA = _tested_on_1ka("MSRVTT_train.7k.csv", 7010)
SEVEN_K = Benchmark(
    _official,
    _CAPTIONS,
    clips={"train": 6513, "val": 497, "test": 2990},
    captions={"train": 130_260, "val": 9940, "test": 59_800},
    archives=_ARCHIVES,
)
