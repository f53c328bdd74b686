"""What goes into the pipeline and what comes out."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from featcache.features.outcomes import Outcome
from featcache.features.values import Fields
from featcache.media.requests import Restart


class Job(NamedTuple):
    position: int
    keys: tuple[str, ...]  # the features that it needs


class Input(NamedTuple):
    key: str
    piece: Any


class End(NamedTuple):
    """How reading went for one feature. The last that a reader says of it."""

    key: str
    outcome: Outcome


class Result(NamedTuple):
    key: str
    position: int
    outcome: Outcome
    fields: Fields | None


Reader = Callable[[Job], Iterable[Input | End | Restart]]
