"""What every teacher provides. A teacher's module imports torch only when it loads."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Generic, Literal, NamedTuple, TypeVar

from pydantic import BaseModel, ConfigDict, Field

from featcache.backbones.checkpoints import Resolver
from featcache.features.outcomes import Outcome
from featcache.features.spec import Checkpoint, Kind
from featcache.features.values import Array, Fields
from featcache.media.requests import Sampling

if TYPE_CHECKING:
    from featcache.backbones.compute import Compute


class TeacherSettings(BaseModel):
    """Everything here changes the numbers, and so the feature's key."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True, validate_default=True)

    model: str = Field(min_length=1)
    precision: Literal["exact", "faithful", "fast"] = "faithful"


class Reads(NamedTuple):
    """A teacher reads decoded media, or captions, or other features."""

    frames: Sampling | None = None
    sample_rate: int | None = None
    captions: bool = False
    features: tuple[str, ...] = ()

    @property
    def media(self) -> bool:
        return self.frames is not None or self.sample_rate is not None


class Cost(NamedTuple):
    """Of one item, roughly."""

    stored_bytes: float
    flops: float


class Unit(NamedTuple):
    """The part of an item that takes one place in a batch: a frame, a window of sound, a text."""

    data: Any
    size_bytes: int
    note: Any = None  # handed back to `combine`


class Splitter(ABC):
    """Turns one item's input into units as it arrives."""

    @abstractmethod
    def feed(self, piece: Any) -> Iterable[Unit]:
        """`piece` is a Frame, a Sound, a caption, or a dict of the values of the features read."""

    def finish(self) -> Iterable[Unit]:
        return ()


class Runner(ABC):
    """A loaded teacher. Several threads call it at once."""

    batch_size: int

    @abstractmethod
    def splitter(self) -> Splitter: ...

    @abstractmethod
    def encode(self, batch: Sequence[Any]) -> Sequence[Any]:
        """One output for the data of each unit, whatever its neighbours are."""

    @abstractmethod
    def combine(self, outputs: list[Any], notes: list[Any]) -> Fields | Outcome:
        """An item's row from the outputs of its units, or the reason that it has none."""

    @abstractmethod
    def probe(self) -> Array:
        """float32 (rows, dim) for a fixed input, which shows whether this is the same model."""


# How a reduced precision is known to stay in its class: it was measured on these weights, or
# each run compares it with float32 on real items, or it is not known and float32 is used.
Assurance = Literal["measured", "audited", "none"]
S = TypeVar("S", bound=TeacherSettings)


class Teacher(ABC, Generic[S]):
    settings_type: type[S]
    version: ClassVar[int] = 1  # raise it with any change to the values
    shares_model_with: ClassVar[str | None] = None  # unless it is given a model of its own

    def __init__(self, settings: S) -> None:
        self.settings = settings

    @property
    @abstractmethod
    def reads(self) -> Reads: ...

    @property
    @abstractmethod
    def kind(self) -> Kind: ...

    @abstractmethod
    def checkpoint(self, resolver: Resolver) -> Checkpoint:
        """Find the model, and refuse settings that it cannot serve."""

    def versions(self) -> dict[str, str]:
        return {"adapter": str(self.version)}

    @abstractmethod
    def assurance(self, checkpoint: Checkpoint, device_type: str) -> Assurance: ...

    @abstractmethod
    def cost(self, checkpoint: Checkpoint, audio_seconds: float) -> Cost: ...

    @abstractmethod
    def load(self, checkpoint: Checkpoint, compute: "Compute") -> Runner: ...


def transformer_flops(tokens: float, layers: int, width: int) -> float:
    return tokens * layers * (24 * width**2 + 4 * tokens * width)
