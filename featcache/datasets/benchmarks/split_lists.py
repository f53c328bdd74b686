"""Splits that are a list of ids, with the captions in another file."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from featcache.datasets.benchmarks.annotation_file import AnnotationFile
from featcache.datasets.benchmarks.annotations import Annotations
from featcache.datasets.benchmarks.clip_files import stem
from featcache.datasets.benchmarks.entries import SPLITS, Clip

Captions = Mapping[str, Sequence[str]]


def listed_clips(
    annotations: Annotations, captions: Captions, extension: str, splits: Iterable[str] = SPLITS
) -> Iterator[Clip]:
    """The clips of `train_list.txt`, `val_list.txt` and `test_list.txt`."""
    for split, file in annotations.splits(**{split: f"{split}_list.txt" for split in splits}):
        yield from captioned(
            file, (stem(line) for _, line in file.lines()), split, captions, extension
        )


def captioned(
    file: AnnotationFile, ids: Iterable[str], split: str, captions: Captions, extension: str
) -> list[Clip]:
    """The clips that `file` lists."""
    distinct = dict.fromkeys(ids)
    if lacking := [clip_id for clip_id in distinct if clip_id not in captions]:
        raise file.error(
            f"{len(lacking):,} of its {len(distinct):,} ids are in no caption file "
            f"(first: {lacking[0]!r}). A caption file is missing, or of another version."
        )
    return [Clip(i, i + extension, split, tuple(filter(None, captions[i]))) for i in distinct]
