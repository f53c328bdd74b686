"""The items of a dataset, before anything is hashed or stored."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple


class Item(NamedTuple):
    """A media file, or a span of one, with what is known about it."""

    id: str
    path: str  # absolute; the file may be missing
    start_seconds: float | None = None
    end_seconds: float | None = None
    split: str | None = None
    label: str | None = None
    captions: tuple[str, ...] = ()
    text: str | None = None  # the item's own text for a prompt, such as a composed query's edit
    target_id: str | None = None  # makes the item a query, which that item answers


@dataclass(frozen=True)
class Dataset:
    name: str
    source: Path
    items: Sequence[Item]
    notes: tuple[str, ...] = ()  # what the user should know, such as a split that is absent
    # What a manifest's items follow from besides its text: nothing (""), the digest of the media
    # folder's names, or something that cannot be checked quickly (None).
    depends_on: str | None = None
