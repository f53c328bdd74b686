"""From a reader's clips and queries to items, checked against the published counts."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from featcache.datasets.benchmarks.annotations import Annotations, is_annotation_name
from featcache.datasets.benchmarks.clip_files import ClipFiles, is_clip_name
from featcache.datasets.benchmarks.entries import SPLITS, Clip, Query
from featcache.datasets.dataset import Item
from featcache.datasets.folder import find_files
from featcache.errors import InputError


@dataclass(frozen=True)
class Benchmark:
    read: Callable[[Annotations], Iterable[Clip | Query]]  # passes over splits that have no files
    files: str  # the annotation files, in words
    # The published counts by split, where they are known.
    clips: Mapping[str, int] = field(default_factory=dict)
    captions: Mapping[str, int] = field(default_factory=dict)
    queries: Mapping[str, int] = field(default_factory=dict)
    archives: tuple[str, ...] = ()  # zips that hold annotation files and are not named after them
    is_audio: bool = False
    class_prompt: str | None = None

    def load(self, name: str, folder: Path, media: Path) -> tuple[list[Item], tuple[str, ...]]:
        """The items, and notes on how they differ from the published benchmark."""
        listing = list(find_files(folder, lambda n: is_clip_name(n) or is_annotation_name(n)))
        annotations = Annotations(listing, self.archives)
        entries = list(self.read(annotations))
        if not entries:
            raise InputError(f"{name} needs {self.files}, in {folder} or below it.")
        clips = _joined(folder, (entry for entry in entries if isinstance(entry, Clip)))
        queries = [entry for entry in entries if isinstance(entry, Query)]
        for query_id, count in Counter(query.id for query in queries).most_common(1):
            if count > 1:
                raise InputError(f"The annotations in {folder} list {query_id} {count} times.")

        if media != folder:
            listing = list(find_files(media, is_clip_name))
        files = ClipFiles(media, listing, self.is_audio)
        paths = files.locate(clips)
        items = [
            Item(
                clip.id,
                paths[clip.id],
                None,
                clip.end_seconds,
                clip.split,
                clip.label,
                clip.captions,
            )
            for clip in clips
        ]
        notes = annotations.notes + self._split_notes(name, clips, len(queries))
        if queries and (others := files.count_others(clips)):
            notes.append(
                f"The gallery leaves out {others:,} videos in {media} that no query names."
            )
        if not queries and (bare := [c.id for c in clips if not c.captions and not c.label]):
            notes.append(f"{len(bare):,} clips have no caption (first: {bare[0]}).")
        items += [
            Item(q.id, paths[q.reference_id], split="test", text=q.text, target_id=q.target_id)
            for q in queries
        ]
        return items, tuple(notes)

    def _split_notes(self, name: str, clips: list[Clip], num_queries: int) -> list[str]:
        notes = []
        present = {clip.split for clip in clips}
        if absent := [s for s in SPLITS if s in {*self.clips, *self.captions} - present]:
            notes.append(
                f"There is no {' or '.join(absent)} split, for want of annotation files. "
                f"In full, {name} needs {self.files}."
            )
        for split in filter(present.__contains__, SPLITS):
            own = [clip for clip in clips if clip.split == split]
            counts = [
                ("clips", len(own), self.clips),
                ("captions", sum(len(clip.captions) for clip in own), self.captions),
                ("queries", num_queries, self.queries),
            ]
            if differences := [
                f"{count:,} {unit} (published: {published[split]:,})"
                for unit, count, published in counts
                if published.get(split, count) != count
            ]:
                notes.append(f"The {split} split has {' and '.join(differences)}.")
        return notes


def _joined(folder: Path, clips: Iterable[Clip]) -> list[Clip]:
    first: dict[str, Clip] = {}
    more: dict[str, list[str]] = {}
    for clip in clips:
        known = first.setdefault(clip.id, clip)
        if known is not clip:
            for here, there in ((clip.split, known.split), (clip.label, known.label)):
                if here != there:
                    raise InputError(
                        f"The annotations in {folder} have {clip.id} in both {there} and {here}. "
                        "Use the files as they were published."
                    )
            more.setdefault(clip.id, list(known.captions)).extend(clip.captions)
    return [c._replace(captions=tuple(more[c.id])) if c.id in more else c for c in first.values()]
