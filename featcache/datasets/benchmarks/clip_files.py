"""Finding each clip's file, whatever the layout and the extension."""

import os
import posixpath
from collections import defaultdict
from pathlib import Path

from featcache.datasets.benchmarks.entries import Clip
from featcache.datasets.folder import AUDIO_EXTENSIONS, MEDIA_EXTENSIONS, extension
from featcache.datasets.locate import composed
from featcache.errors import InputError

_File = tuple[str, str]  # relative and absolute path
_Fit = tuple[bool, bool]


def is_clip_name(name: str) -> bool:
    suffix = extension(name)
    return suffix in MEDIA_EXTENSIONS or suffix in ("", ".")  # some DiDeMo videos have none


def stem(file: str) -> str:
    """The name without its media extensions, of which converting can leave two: `a.mov.mp4`."""
    name = file.rpartition("/")[2]
    while (suffix := extension(name)) in MEDIA_EXTENSIONS or suffix == ".":
        name = name[: -len(suffix)]
    return composed(name).strip()


class ClipFiles:
    def __init__(self, root: Path, listing: list[_File], is_audio: bool) -> None:
        self._root = str(root)
        files = [file for file in listing if is_clip_name(file[0].rpartition("/")[2])]
        if not is_audio:
            # Where there are videos, an extracted sound track must not hide that one is missing.
            videos = [file for file in files if extension(file[0]) not in AUDIO_EXTENSIONS]
            if any(extension(relative) in MEDIA_EXTENSIONS for relative, _ in videos):
                files = videos
        self._by_stem: dict[str, list[_File]] = defaultdict(list)
        for file in files:
            self._by_stem[stem(file[0])].append(file)

    def locate(self, clips: list[Clip]) -> dict[str, str]:
        """The path for each id. A missing file gets the path that it would have."""
        claims: dict[str, list[tuple[_Fit, Clip]]] = defaultdict(list)
        for clip in clips:
            if best := self._best(clip):
                claims[best[1]].append((best[0], clip))
        paths: dict[str, str] = {}
        neighbours: dict[tuple[str, str], str] = {}
        for path, rivals in claims.items():  # clips can share a name, but not a file
            rivals.sort(key=lambda claim: claim[0], reverse=True)
            fit, owner = rivals[0]
            if len(rivals) > 1 and rivals[1][0] == fit:
                other = rivals[1][1]
                raise InputError(
                    f"{path} could be {owner.id} or {other.id}. "
                    f"Keep those as {owner.file} and {other.file}."
                )
            paths[owner.id] = path
            neighbours.setdefault((owner.split, owner.file.rpartition("/")[0]), path)
        for clip in clips:
            if clip.id not in paths:
                folder, _, name = clip.file.rpartition("/")
                near = neighbours.get((clip.split, folder))
                home = os.path.dirname(near) if near else os.path.join(self._root, folder)
                paths[clip.id] = os.path.join(home, name)
        return paths

    def count_others(self, clips: list[Clip]) -> int:
        """How many media files have the name of no clip."""
        others = self._by_stem.keys() - {stem(clip.file) for clip in clips}
        return sum(extension(self._by_stem[name][0][0]) in MEDIA_EXTENSIONS for name in others)

    def _best(self, clip: Clip) -> tuple[_Fit, str] | None:
        found = [
            (_fit(clip, relative), path)
            for name in (stem(clip.file), *clip.aliases)
            for relative, path in self._by_stem.get(name, ())
            if not any(folder in clip.never_in for folder in relative.lower().split("/"))
        ]
        if not found:
            return None
        best = max(found)[0]
        paths = sorted(path for fit, path in found if fit == best)
        for other in paths[1:]:
            if not _same_file(paths[0], other):
                raise InputError(
                    f"The clip {clip.id} fits {paths[0]} and {other}. "
                    "Point --media at a folder that holds one copy of each clip."
                )
        return best, paths[0]


def _fit(clip: Clip, relative: str) -> _Fit:
    """Larger is better: sound rather than video, then the published name rather than another."""
    name = posixpath.basename(relative)
    return extension(name) in AUDIO_EXTENSIONS, name == posixpath.basename(clip.file)


def _same_file(path: str, other: str) -> bool:
    try:
        return os.path.samefile(path, other)
    except OSError:  # a link to nothing
        return False
