"""DiDeMo (Hendricks et al., 2017) as paragraph-to-video retrieval."""

from collections.abc import Iterator

from featcache.datasets.benchmarks.annotations import Annotations
from featcache.datasets.benchmarks.benchmark import Benchmark
from featcache.datasets.benchmarks.clip_files import stem
from featcache.datasets.benchmarks.entries import SPLITS, Clip

_END_SECONDS = 32.0


def _read(annotations: Annotations) -> Iterator[Clip]:
    for split in SPLITS:
        if file := annotations.find(f"{split}_data.json", f"{split}_data_mp4.json"):
            # Some videos are listed under two extensions: 1,037 test names are 1,004 videos.
            videos: dict[str, tuple[str, list[str]]] = {}
            for name, text in zip(*file.columns(file.json(), "video", "description"), strict=True):
                videos.setdefault(stem(name), (name, []))[1].append(text)
            for clip_id, (name, texts) in videos.items():
                paragraph = " ".join(filter(None, texts))
                captions = (paragraph,) if paragraph else ()
                yield Clip(clip_id, name, split, captions, end_seconds=_END_SECONDS)


DIDEMO = Benchmark(
    _read,
    "train_data.json, val_data.json and test_data.json",
    clips={"train": 8395, "val": 1065, "test": 1004},
)
