"""Finding media files in a folder."""

import os
from collections.abc import Callable, Iterator
from pathlib import Path

from featcache.datasets.dataset import Item
from featcache.errors import InputError

_VIDEO = "3g2 3gp asf avi divx dv f4v flv gif m2ts m2v m4v mkv mov mp4 mpeg mpg mts mxf ogv ts vob"
_AUDIO = "aac ac3 aif aiff amr au caf flac m4a m4b mka mp2 mp3 oga ogg opus w64 wav weba wma wv"
AUDIO_EXTENSIONS = frozenset(f".{name}" for name in _AUDIO.split())
MEDIA_EXTENSIONS = AUDIO_EXTENSIONS | {f".{name}" for name in f"{_VIDEO} webm wmv y4m".split()}


def extension(name: str) -> str:
    return name[name.rfind(".") :].lower() if "." in name else ""


def is_media_name(name: str) -> bool:
    return extension(name) in MEDIA_EXTENSIONS


def find_files(
    root: Path, wanted: Callable[[str], bool] = is_media_name
) -> Iterator[tuple[str, str]]:
    """(relative POSIX path, absolute path) of each wanted file. Hidden names are passed over."""

    def walk(folder: str, prefix: str, above: frozenset[str]) -> Iterator[tuple[str, str]]:
        real = os.path.realpath(folder)
        if real in above:  # a link back to a parent
            return
        try:
            entries = [entry for entry in os.scandir(folder) if not entry.name.startswith(".")]
        except OSError as error:
            raise InputError(f"Cannot list {folder}: {error.strerror}.") from None
        for entry in entries:
            if entry.is_dir():
                if entry.name != "lost+found":
                    yield from walk(entry.path, f"{prefix}{entry.name}/", above | {real})
            elif wanted(entry.name):
                yield prefix + entry.name, entry.path

    return walk(str(root), "", frozenset())


def folder_items(root: Path) -> list[Item]:
    # A name need not be valid UTF-8, but an id must be.
    items = sorted(
        Item(os.fsencode(relative).decode(errors="backslashreplace"), path)
        for relative, path in find_files(root)
    )
    if not items:
        raise InputError(
            f"No video or audio files in {root} or below it. "
            "Files are found by extension, such as .mp4, .mkv, .webm, .wav or .mp3."
        )
    return items
