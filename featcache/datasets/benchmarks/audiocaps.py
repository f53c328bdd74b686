"""AudioCaps, version 1 (Kim et al., 2019)."""

from collections.abc import Iterator

from featcache.datasets.benchmarks.annotation_file import AnnotationFile
from featcache.datasets.benchmarks.annotations import Annotations
from featcache.datasets.benchmarks.benchmark import Benchmark
from featcache.datasets.benchmarks.entries import SPLITS, Clip

_FILES = "train.csv, val.csv and test.csv"

_Rows = list[list[str]]  # YouTube id, start, caption, caption id


def _tables(annotations: Annotations) -> Iterator[tuple[str, AnnotationFile, _Rows]]:
    for split, file in annotations.splits(**{split: f"{split}.csv" for split in SPLITS}):
        yield split, file, file.rows("youtube_id", "start_time", "caption", "audiocap_id")


def _clips(split: str, file: AnnotationFile, rows: _Rows, seen: set[str] | None) -> Iterator[Clip]:
    """With `seen`, only the first row with each caption counts."""
    videos: dict[str, tuple[str, str, list[str]]] = {}
    for video, start, caption, caption_id in rows:
        first_start, _, captions = videos.setdefault(video, (start, caption_id, []))
        if start != first_start:
            raise file.error(f"{video} starts at both {first_start} and {start}.")
        if seen is None or caption not in seen:
            captions.append(caption)
        if seen is not None:
            seen.add(caption)
    for video, (start, caption_id, captions) in videos.items():
        try:
            seconds = int(float(start.replace(",", ".")))
        except (ValueError, OverflowError):
            raise file.error(f"the start_time of {video} is {start!r}, not seconds.") from None
        if captions:
            # Some scripts save a copy under each caption's id; the first will do.
            aliases = (*_names(video, seconds), caption_id)
            yield Clip(video, f"Y{video}.wav", split, tuple(captions), aliases=aliases)


def _names(video: str, start: int) -> tuple[str, ...]:
    """The names that download scripts give a clip, besides AudioSet's `Y<id>`."""
    end = start + 10
    return (
        video,
        f"{video}_{start}",
        f"{video}_{start:06}",
        f"{video}_{start}_{end}",
        f"{video}_{start * 1000}_{end * 1000}",
        f"Y{video}_{start}.000_{end}.000",
    )


def _official(annotations: Annotations) -> Iterator[Clip]:
    for table in _tables(annotations):
        yield from _clips(*table, None)


def _deduplicated(annotations: Annotations) -> Iterator[Clip]:
    """Indic-CLAP's version: this rule gives every count in that paper."""
    seen: set[str] = set()
    for expected, (split, file, rows) in zip(SPLITS, _tables(annotations), strict=False):
        if split != expected:
            raise file.error(
                f"audiocaps-dedup removes the captions that {expected}.csv has too, so it needs "
                "that file, though not its audio. Add it, or use audiocaps."
            )
        yield from _clips(split, file, rows, seen)


OFFICIAL = Benchmark(
    _official,
    _FILES,
    clips={"train": 49_838, "val": 495, "test": 975},
    captions={"train": 49_838, "val": 2475, "test": 4875},
    is_audio=True,
)
DEDUPLICATED = Benchmark(
    _deduplicated,
    _FILES,
    clips={"train": 45_716, "val": 493, "test": 970},
    captions={"train": 45_716, "val": 2168, "test": 4364},
    is_audio=True,
)
