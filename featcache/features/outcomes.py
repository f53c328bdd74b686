"""What became of one item under one feature."""

from collections.abc import Iterable
from enum import StrEnum
from typing import NamedTuple


class Status(StrEnum):
    OK = "ok"
    NO_VIDEO = "no_video"
    NO_AUDIO = "no_audio"
    NO_SPEECH = "no_speech"
    NO_CAPTION = "no_caption"
    NO_VALUE = "no_value"  # a user's own feature returned None
    DAMAGED = "damaged"  # computed from the readable part
    UNREADABLE = "unreadable"
    # The store holds no row for these two, so every run tries the item again.
    PENDING = "pending"
    MISSING = "missing"  # the file is not there, or cannot be opened


WITH_VALUE = (Status.OK, Status.DAMAGED)
ABSENT = (Status.NO_VIDEO, Status.NO_AUDIO, Status.NO_SPEECH, Status.NO_CAPTION, Status.NO_VALUE)
FAILED = (Status.DAMAGED, Status.UNREADABLE)
NOT_STORED = (Status.PENDING, Status.MISSING)


class Outcome(NamedTuple):
    status: Status
    reason: str = ""


OK = Outcome(Status.OK)


def worst(outcomes: Iterable[Outcome]) -> Outcome:
    """The outcome of something made from parts: having no value outweighs damage."""
    return max(
        outcomes, key=lambda o: (o.status not in WITH_VALUE, o.status != Status.OK), default=OK
    )
