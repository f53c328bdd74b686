"""What a benchmark's reader yields."""

from typing import NamedTuple

SPLITS = ("train", "val", "test")


class Clip(NamedTuple):
    """A media file as the annotations name it. Clips of one id are joined, captions in order."""

    id: str
    file: str  # where the usual layout has it; any folder and media extension will do
    split: str
    captions: tuple[str, ...] = ()
    label: str | None = None
    end_seconds: float | None = None
    aliases: tuple[str, ...] = ()  # other names that the file goes by, without extension
    never_in: tuple[str, ...] = ()  # folders in which a file of its name is another clip


class Query(NamedTuple):
    """A reference clip and an edit, which the target clip answers."""

    id: str
    reference_id: str
    text: str
    target_id: str
