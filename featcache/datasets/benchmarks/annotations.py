"""Finding a benchmark's annotation files in a folder, loose or packed."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from featcache.datasets.benchmarks.annotation_file import AnnotationFile
from featcache.errors import InputError


def is_annotation_name(name: str) -> bool:
    return name.lower().endswith((".csv", ".json", ".txt", ".pkl", ".gz", ".zip"))


class Annotations:
    def __init__(self, listing: list[tuple[str, str]], archives: tuple[str, ...]) -> None:
        self.notes: list[str] = []  # for the user, from the reader
        self._archives = archives
        self._by_name: dict[str, list[str]] = defaultdict(list)
        for relative, path in listing:
            if is_annotation_name(relative):
                self._by_name[relative.rpartition("/")[2].lower()].append(path)

    def find(self, *names: str) -> AnnotationFile | None:
        """The first of `names` that is there: loose before packed, and nearest the top."""
        for name in names:
            packed = (f"{name}.gz", f"{name}.zip", f"{Path(name).stem}.zip", *self._archives)
            for outer in (name, *packed):
                if copies := list(self._copies(outer, name)):
                    return _nearest(copies)
        return None

    def splits(self, **names: str) -> Iterator[tuple[str, AnnotationFile]]:
        """(split, file) for each `split="file name"` that is there."""
        return ((split, file) for split, name in names.items() if (file := self.find(name)))

    def _copies(self, outer: str, name: str) -> Iterator[AnnotationFile]:
        for path in self._by_name.get(outer.lower(), ()):
            yield from AnnotationFile.within(Path(path), name)


def _nearest(copies: list[AnnotationFile]) -> AnnotationFile:
    first, *others = sorted(copies, key=lambda file: (len(file.path.parts), file.path))
    for other in others:
        if len(other.path.parts) == len(first.path.parts) and other.content() != first.content():
            raise InputError(
                f"{first.path} and {other.path} differ. Give the folder that holds the one you "
                "mean, and the media's folder with --media."
            )
    return first
