"""What every teacher provides. A teacher's module imports torch only when it loads."""

import os
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Generic, Literal, NamedTuple, TypeVar

from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from featcache.backbones.checkpoints import Resolver
from featcache.features.items import ItemTable
from featcache.features.outcomes import Outcome
from featcache.features.spec import Checkpoint, FeatureSpec, Kind
from featcache.features.values import Array, Fields
from featcache.media.requests import Sampling

if TYPE_CHECKING:
    from featcache.backbones.compute import Compute


def _absolute_if_local(name: str) -> str:
    path = os.path.expanduser(name)
    return os.path.abspath(path) if os.path.exists(path) else name


# A hub id, or a path, which is kept so that it means the same from any folder.
Location = Annotated[str, Field(min_length=1), AfterValidator(_absolute_if_local)]


class Settings(BaseModel):
    """All but the `unkeyed` ones change the values, and so the feature's key."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True, validate_default=True)
    unkeyed: ClassVar[frozenset[str]] = frozenset()


class TeacherSettings(Settings):
    unkeyed = frozenset({"model"})  # the checkpoint's content stands for it

    model: Location
    precision: Literal["exact", "faithful", "fast"] = "faithful"


# Any teacher of captions may be given a feature of text in this role, to read in their place.
CAPTIONS_ROLE = "captions"


class Reads(NamedTuple):
    """With `captions` there is a row for each caption, which rules out frames and sound."""

    frames: Sampling | None = None
    sample_rate: int | None = None
    captions: bool = False
    text: bool = False  # the item's own
    id: bool = False
    features: tuple[str, ...] = ()  # roles, each by default the name of the feature read in it

    @property
    def media(self) -> bool:
        return self.frames is not None or self.sample_rate is not None


class Given(NamedTuple):
    """All that a teacher reads besides media. What it did not ask for is left empty."""

    caption: str = ""
    text: str = ""
    id: str = ""
    features: Mapping[str, Any] = {}  # by role, as `data[name][id]` gives them
    fields: Mapping[str, Fields] = {}  # by role, as `data[name].fields(id)` gives them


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
        """A Given if the teacher reads any of that, then each Frame, then each Sound."""

    def finish(self) -> Iterable[Unit]:
        return ()


class Runner(ABC):
    """A loaded teacher. Several threads call it at once, unless it asks for one lane."""

    batch_size: int
    one_lane: bool = False  # its whole stage then runs one batch at a time, on all the cores
    audited_units: int | None = None  # compared with float32 at first, if not two batches' worth

    @abstractmethod
    def splitter(self) -> Splitter: ...

    @abstractmethod
    def encode(self, batch: Sequence[Any]) -> Sequence[Any]:
        """One output for the data of each unit, whatever its neighbours are.

        For an audit an output is an array or a dict; float arrays are compared row by row.
        """

    @abstractmethod
    def combine(self, outputs: list[Any], notes: list[Any]) -> Fields | Outcome:
        """An item's row from the outputs of its units, or the reason that it has none."""

    def replay(self, batch: Sequence[Any], outputs: Sequence[Any]) -> Sequence[Any]:
        """What an audit compares another precision's `outputs` with. A generator is made to
        follow their tokens."""
        return self.encode(batch)

    def probe(self) -> Array:
        """float32 (rows, dim) for a fixed input, which shows whether this is the same model."""
        raise NotImplementedError

    def constants(self) -> Fields:
        """Outputs for inputs that stand for nothing, such as padding. Stored once."""
        return {}


# How a reduced precision is known to stay in its class: it was measured on these weights, or
# each run compares it with float32 on real items, or it is not known and float32 is used.
Assurance = Literal["measured", "audited", "none"]
S = TypeVar("S", bound=Settings)


class Teacher(ABC, Generic[S]):
    settings_type: type[S]
    name: ClassVar[str | None] = None  # `module:attribute`, for a user's own
    version: ClassVar[int] = 1  # raise it with any change to the values
    shares_model_with: ClassVar[str | None] = None  # unless it is given a model of its own
    shared_settings: ClassVar[tuple[str, ...]] = ("model",)  # what it takes from that teacher
    probed: ClassVar[bool] = True  # false if there is no network of ours to check
    loads_once: ClassVar[bool] = False  # its features in one stage share the loaded weights
    notice: ClassVar[str | None] = None  # shown whenever it has work to do

    def __init__(self, settings: S) -> None:
        self.settings = settings

    @classmethod
    def of(cls, settings: Any) -> "Teacher[Any]":
        """Settings may choose another implementation, such as a table in place of a model."""
        return cls(settings)

    def branches(self) -> dict[str, "Teacher[Any]"]:
        """To fan out: the teachers of the features `<name>.<branch>`, by branch."""
        return {}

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

    def keyed_settings(self) -> dict[str, Any]:
        return self.settings.model_dump(mode="json", exclude=set(self.settings.unkeyed))

    def readable_kinds(self, role: str) -> tuple[Kind, ...]:
        """What the feature read in `role` may be."""
        return ("text", "transcript")

    def check_ready(self, spec: FeatureSpec, items: ItemTable) -> None:
        """Before a run that has work for it: refuse what would fail later, such as a lost extra."""

    def assurance(self, checkpoint: Checkpoint, device_type: str) -> Assurance:
        return "audited"

    def takes_integers(self, checkpoint: Checkpoint) -> bool:
        """Whether its network heeds `Compute.integers`."""
        return False

    @abstractmethod
    def cost(self, checkpoint: Checkpoint, audio_seconds: float) -> Cost: ...

    def memory_bytes(self, checkpoint: Checkpoint) -> float:
        """At most, for its weights: a reduced copy, and the mapped file during an audit."""
        return 1.5 * checkpoint.size_bytes

    @abstractmethod
    def load(self, checkpoint: Checkpoint, compute: "Compute") -> Runner: ...


def transformer_flops(tokens: float, layers: int, width: int) -> float:
    return tokens * layers * (24 * width**2 + 4 * tokens * width)


def transformer_bytes(layers: int, width: int) -> float:
    """The float32 weights, and a reduced copy of them."""
    return 6 * 12 * layers * width**2
