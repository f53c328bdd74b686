"""What a feature is, and the key that follows from it."""

import re
from collections.abc import Iterable
from functools import cached_property
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from featcache.errors import InputError
from featcache.features.fingerprints import digest_json

# What a row is a function of: any of "captions", "id", "media" and "text", joined by "+". With
# "captions" there is a row for each caption, and otherwise one for each item.
Subject = str
Kind = Literal["fixed", "ragged", "text", "transcript"]
IMPORTED = "imported"  # the teacher of values that were made elsewhere


def subject_of(parts: Iterable[Subject]) -> Subject:
    return "+".join(sorted({part for subject in parts for part in subject.split("+")}))


def per_caption(subject: Subject) -> bool:
    return "captions" in subject.split("+")


class Record(BaseModel):
    """Something the store keeps as JSON."""

    model_config = ConfigDict(frozen=True, defer_build=True)


class Checkpoint(Record):
    """What a teacher runs, and where it was found: weights, a table, code or an endpoint."""

    digests: dict[str, str]  # by file name
    config: dict[str, Any]
    name: str  # as the user gave it
    location: str  # a hub repository if there is a revision, else a local folder
    revision: str | None = None
    size_bytes: int

    @property
    def identity(self) -> str:
        """The same wherever the files lie and whatever they are called."""
        return digest_json([sorted(self.digests.values()), self.config])


class FeatureSpec(Record):
    teacher: str
    versions: dict[str, str]  # of our adapter and of anything else that shapes the values
    settings: dict[str, Any]  # defaults included
    options: dict[str, Any] = {}  # the settings that change no value, such as where the model is
    # The settings that a rebuild was given. A later extraction keeps them, unless it is given them
    # or its recipe no longer says what it `stated`.
    chosen: tuple[str, ...] = Field((), exclude_if=lambda names: not names)
    stated: dict[str, Any] = Field({}, exclude_if=lambda settings: not settings)
    checkpoint: Checkpoint | None = None
    inputs: dict[str, "FeatureSpec"] = {}
    subject: Subject = "media"
    kind: Kind = "fixed"

    @cached_property
    def key(self) -> str:
        identity = {
            **self.model_dump(include={"teacher", "versions", "settings", "subject", "kind"}),
            "weights": self.checkpoint and self.checkpoint.identity,
            "inputs": {role: spec.key for role, spec in self.inputs.items()},
        }
        label = re.sub(r"\W", "_", self.teacher.rpartition(":")[2], flags=re.ASCII)
        return f"{label[:40]}-{digest_json(identity)[:20]}"

    @property
    def per_caption(self) -> bool:
        return per_caption(self.subject)

    @property
    def of_media(self) -> bool:
        return "media" in self.subject.split("+")

    @property
    def imported(self) -> bool:
        return self.teacher == IMPORTED

    @property
    def weights(self) -> Checkpoint:
        if self.checkpoint is None:
            raise InputError(
                "An imported feature has no model, so it can be neither searched by text nor "
                "read by a teacher. It can be loaded, trained on and exported."
            )
        return self.checkpoint

    def closure(self) -> list["FeatureSpec"]:
        """All that this feature reads, however indirectly, and then itself."""
        return [*(spec for read in self.inputs.values() for spec in read.closure()), self]

    def changes_from(self, old: "FeatureSpec") -> list[str]:
        """Why this feature's key is not `old`'s, in a user's words."""
        if old.teacher != self.teacher:
            return [f"teacher changed from {old.teacher} to {self.teacher}"]
        changes = []
        was, now = old.checkpoint, self.checkpoint
        if was and now and was.identity != now.identity:
            changes.append(
                f"the files of {now.name} changed"
                if was.name == now.name
                else f"model changed from {was.name} to {now.name}"
            )
        changes += [
            f"{name} changed from {old.settings.get(name, 'unset')} to {value}"
            for name, value in self.settings.items()
            if old.settings.get(name) != value
        ]
        changes += [
            f"the {part} was updated"
            for part, version in self.versions.items()
            if old.versions.get(part) != version
        ]
        return changes + [
            f"its input {role} changed"
            for role, spec in self.inputs.items()
            if role not in old.inputs or old.inputs[role].key != spec.key
        ]
