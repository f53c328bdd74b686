"""Finding media files in a folder."""

import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from featcache.datasets.dataset import Item
from featcache.errors import InputError

_VIDEO = "3g2 3gp asf avi divx dv f4v flv gif m2ts m2v m4v mkv mov mp4 mpeg mpg mts mxf ogv ts vob"
_AUDIO = "aac ac3 aif aiff amr au caf flac m4a m4b mka mp2 mp3 oga ogg opus w64 wav weba wma wv"
AUDIO_EXTENSIONS = frozenset(f".{name}" for name in _AUDIO.split())
MEDIA_EXTENSIONS = AUDIO_EXTENSIONS | {f".{name}" for name in f"{_VIDEO} webm wmv y4m".split()}


def extension(name: str) -> str:
    return name[name.rfind(".") :].lower() if "." in name else ""


def is_media_name(name: str) -> bool:
    return name[name.rfind(".") :].lower() in MEDIA_EXTENSIONS


def _folders(root: Path) -> Iterator[tuple[str, list[str]]]:
    """Each folder's path from `root`, ending in a slash, and its files. None of them is hidden."""
    waiting = [("", frozenset[str]())]
    while waiting:
        prefix, above = waiting.pop()
        folder = os.path.join(root, prefix)
        real = os.path.realpath(folder)
        if real in above:  # a link back to a parent
            continue
        files: list[str] = []
        folders: list[str] = []
        try:
            for entry in os.scandir(folder):
                if entry.name[0] != ".":
                    (folders if entry.is_dir() else files).append(entry.name)
        except OSError as error:
            raise InputError(f"Cannot list {os.path.normpath(folder)}: {error.strerror}.") from None
        yield prefix, files
        below = sorted(set(folders) - {"lost+found"}, reverse=True)
        waiting += [(f"{prefix}{name}/", above | {real}) for name in below]


def find_files(
    root: Path, wanted: Callable[[str], bool] = is_media_name
) -> Iterator[tuple[str, str]]:
    """(relative POSIX path, absolute path) of each wanted file."""
    start = os.path.join(root, "")
    for prefix, files in _folders(root):
        yield from ((prefix + name, start + prefix + name) for name in files if wanted(name))


def printable(path: str | bytes | Path) -> str:
    """A file's name need not be valid UTF-8, but an id must be."""
    return os.fsencode(path).decode(errors="backslashreplace")


class FolderItems(Sequence[Item]):
    """Only the names are kept, because a folder may hold millions."""

    def __init__(self, root: Path) -> None:
        self.start = os.path.join(root, "")
        self.names: list[str] = []  # from the root
        for prefix, files in _folders(root):
            self.names += [prefix + name for name in sorted(files) if is_media_name(name)]
        self.names.sort()
        if not self.names:
            raise InputError(
                f"No video or audio files in {root} or below it. "
                "Files are found by extension, such as .mp4, .mkv, .webm, .wav or .mp3."
            )

    def __len__(self) -> int:
        return len(self.names)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return list(self)[index]
        return Item(printable(self.names[index]), self.start + self.names[index])
