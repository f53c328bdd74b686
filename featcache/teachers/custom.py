"""A user's function or class, declared with `featcache.feature`, as a teacher."""

import inspect
import os
import threading
from collections.abc import Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, get_args, get_type_hints

import numpy as np
from pydantic import PydanticUserError, create_model

from featcache.backbones.checkpoints import Resolver
from featcache.custom import DECLARATION, Declaration, Sample
from featcache.errors import FeatcacheError, InputError, unknown
from featcache.features.outcomes import Outcome, Status
from featcache.features.spec import Checkpoint, Kind
from featcache.features.values import Array, Fields, utf8
from featcache.media.requests import Frame, Sampling, Sound
from featcache.teachers.base import Cost, Given, Reads, Runner, Settings, Splitter, Teacher, Unit
from featcache.teachers.user_code import UserCode

if TYPE_CHECKING:
    from featcache.backbones.compute import Compute

_DEVICE = "device"  # a parameter of this name is given "cpu" or "cuda:0", and is no setting


def custom_teacher(reference: str, root: Path | None = None) -> type[Teacher[Any]]:
    module, _, attribute = reference.rpartition(":")
    code = UserCode.find(module, root)
    members = vars(code.load())
    declared = [name for name, each in members.items() if _declaration(each)]
    if attribute in members and attribute not in declared:
        raise InputError(f"{reference} needs the decorator @featcache.feature(...).")
    if attribute not in declared:
        raise InputError(unknown(f"feature of {module}", attribute, declared))
    target = members[attribute]
    attributes = {
        "name": f"{code.module}:{attribute}",
        "code": code,
        "target": staticmethod(target),
        "declared": _declaration(target),
        "settings_type": _settings_type(reference, target),
    }
    return type(attribute, (_Custom,), attributes)


def _declaration(target: Any) -> Declaration | None:
    found = inspect.getattr_static(target, DECLARATION, None)
    return found if isinstance(found, Declaration) else None


def _settings_type(reference: str, target: Any) -> type[Settings]:
    is_class = inspect.isclass(target)
    parameters = list(inspect.signature(target).parameters.values())[0 if is_class else 1 :]
    fields: dict[str, Any] = {}
    try:
        hints = get_type_hints(target.__init__ if is_class else target)
    except NameError:  # of a type imported only for checkers
        hints = {}
    for each in parameters:
        if each.name != _DEVICE and each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD):
            unset = each.default is None or each.default is each.empty
            kind = hints.get(each.name, Any if unset else type(each.default))
            fields[each.name] = kind, ... if each.default is each.empty else each.default
    try:
        model = create_model("CustomSettings", __base__=Settings, **fields)
        model.model_json_schema()
    except (PydanticUserError, NameError) as error:
        cause = str(error).splitlines()[0]
        raise InputError(f"The settings of {reference} must be numbers or text. {cause}") from None
    return model


class _Custom(Teacher[Settings]):
    probed = False
    code: ClassVar[UserCode]
    target: ClassVar[Any]
    declared: ClassVar[Declaration]

    @property
    def reads(self) -> Reads:
        declared = self.declared
        frames = Sampling(declared.frames) if declared.frames else None
        return Reads(
            frames, declared.audio, declared.captions, declared.text, False, declared.features
        )

    @property
    def kind(self) -> Kind:
        return self.declared.output

    def readable_kinds(self, role: str) -> tuple[Kind, ...]:
        return get_args(Kind)

    def versions(self) -> dict[str, str]:
        return super().versions() | {"declared version": self.declared.version}

    def checkpoint(self, resolver: Resolver) -> Checkpoint:
        """The code, the files that it declares, and any file that a setting names."""
        name, code = str(self.name), self.code
        folder = Path(inspect.getfile(code.load())).parent
        named = [v for v in dict(self.settings).values() if isinstance(v, str | Path)]
        paths = [folder / os.path.expanduser(file) for file in self.declared.files]
        paths += [Path(path).absolute() for path in named if os.path.isfile(path)]
        files = [
            f for path in paths for f in (sorted(path.rglob("*")) if path.is_dir() else [path])
        ]
        files = [file for file in files if not file.is_dir()]
        return Checkpoint(
            digests=code.digests,
            config={"code": code.digests, "files": resolver.digests(name, files)},
            name=name,
            location=str(code.root),
            size_bytes=sum(file.stat().st_size for file in files),
        )

    def cost(self, checkpoint: Checkpoint, audio_seconds: float) -> Cost:
        return Cost(0, 0)  # unknown until it has run

    def load(self, checkpoint: Checkpoint, compute: "Compute") -> Runner:
        if checkpoint.digests != self.code.digests:
            raise FeatcacheError(f"{self.name} was edited during the run. Run extract again.")
        arguments = dict(self.settings)
        if _DEVICE in inspect.signature(self.target).parameters:
            arguments[_DEVICE] = str(compute.device)
        is_class = inspect.isclass(self.target)
        call = self.target(**arguments) if is_class else partial(self.target, **arguments)
        return _CustomRunner(str(self.name), call, self.declared, one_lane=is_class)


class _Gather(Splitter):
    def __init__(self, declared: Declaration) -> None:
        self._declared, self._given = declared, Given()
        self._frames: list[Frame] = []
        self._sound: list[Array] = []

    def feed(self, piece: Given | Frame | Sound) -> Iterable[Unit]:
        if isinstance(piece, Frame):
            self._frames += [piece] * len(piece.place.indices)
        elif isinstance(piece, Sound):
            self._sound.append(piece.samples)
        else:
            self._given = piece
        return ()

    def finish(self) -> Iterable[Unit]:
        frames, given = self._frames, self._given
        sample = Sample(
            frames=np.stack([frame.pixels for frame in frames]) if frames else None,
            times_seconds=np.array([frame.time_seconds for frame in frames]) if frames else None,
            audio=np.concatenate(self._sound) if self._sound else None,
            caption=given.caption if self._declared.captions else None,
            text=given.text or None,
            features=given.features,
        )
        self._frames, self._sound = [], []
        parts = (sample.frames, sample.audio, *given.features.values())
        return [Unit(sample, sum(getattr(part, "nbytes", 0) for part in parts))]


class _CustomRunner(Runner):
    """The user's code is called by one thread at a time."""

    def __init__(self, name: str, call: Any, declared: Declaration, one_lane: bool) -> None:
        self._name, self._call, self._declared = name, call, declared
        self._lock, self.one_lane = threading.Lock(), one_lane
        self.batch_size = declared.batch_size or 16

    def splitter(self) -> Splitter:
        return _Gather(self._declared)

    def encode(self, batch: Sequence[Sample]) -> Sequence[Array | None]:
        with self._lock:
            if not self._declared.batch_size:
                return [self._stored(self._call(sample)) for sample in batch]
            values = self._call(list(batch))
            if not hasattr(values, "__len__") or len(values) != len(batch):
                raise InputError(f"{self._name} must return a value for each sample of its batch.")
            return [self._stored(value) for value in values]

    def _stored(self, value: Any) -> Array | None:
        """A copy, in case the code fills the same buffer again."""
        import torch

        if value is None or (self._declared.output == "text" and isinstance(value, str)):
            return None if value is None else utf8(value)
        if isinstance(value, torch.Tensor):
            value = (value.float() if value.dtype == torch.bfloat16 else value).numpy(force=True)
        array = np.array(value, ndmin=1, order="C")
        if self._declared.output == "text" or array.dtype.kind not in "biuf":
            raise InputError(
                f"{self._name} returned {type(value).__name__}, but declares "
                f"output={self._declared.output!r}. Return numbers, or a str with output='text'."
            )
        return array

    def combine(self, outputs: list[Array | None], notes: list[None]) -> Fields | Outcome:
        if outputs[0] is None:
            return Outcome(Status.NO_VALUE, f"{self._name} returned None")
        return {"values": outputs[0]}
