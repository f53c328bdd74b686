"""A training run's folder, and the model in it."""

import os
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from pydantic import ValidationError

from featcache.errors import InputError
from featcache.features.catalog import dataset_names
from featcache.features.snapshot import Snapshot, SnapshotRecord
from featcache.features.spec import Checkpoint, Record
from featcache.features.store import Store
from featcache.methods import find_method
from featcache.methods.inputs import Named

if TYPE_CHECKING:
    from featcache.methods.model import Model, TrainSettings

Epoch = Literal["best", "last"]


class RunRecord(Record):
    method: str
    given: dict[str, Any]  # the settings as they were asked for
    settings: dict[str, Any]  # as they were used, defaults included
    store: str
    snapshot_id: str
    snapshot: SnapshotRecord  # whole, because a read-only store cannot keep it
    features: dict[str, str]  # the dataset's name for the feature in each role
    shapes: dict[str, tuple[int, ...]]
    pretrained: Checkpoint | None
    versions: dict[str, str]
    notes: list[str]

    def typed_settings(self) -> "TrainSettings":
        settings: TrainSettings = find_method(self.method).settings_type(**self.settings)
        return settings

    def new_model(self, data: Snapshot) -> "Model[Any]":
        from featcache.methods.model import Context

        context = Context(data, self.shapes, self.pretrained)
        return find_method(self.method)(self.typed_settings(), context)


@dataclass(frozen=True)
class Run:
    folder: Path

    @classmethod
    def at(cls, path: str | Path) -> "Run":
        return cls(Path(os.path.abspath(os.path.expanduser(path))))

    @property
    def record_path(self) -> Path:
        return self.folder / "run.json"

    @property
    def result_path(self) -> Path:
        """Written last."""
        return self.folder / "result.json"

    @property
    def seen_path(self) -> Path:
        """The fingerprints of the media that it was trained on."""
        return self.folder / "trained-on.parquet"

    def weights_path(self, epoch: Epoch) -> Path:
        return self.folder / f"{epoch}.safetensors"

    @cached_property
    def record(self) -> RunRecord:
        try:
            return RunRecord.model_validate_json(self.record_path.read_bytes())
        except (OSError, ValidationError) as error:
            raise InputError(f"Cannot read the run {self.folder}: {error}") from None

    @cached_property
    def settings(self) -> "TrainSettings":
        return self.record.typed_settings()

    @property
    def features(self) -> dict[str, Named]:
        specs = self.record.snapshot.bindings
        return {role: (name, specs[role]) for role, name in self.record.features.items()}

    def dataset_in(self, store: Store) -> str | None:
        """The name of the dataset that it was trained on, if the store has one of that name."""
        name = self.record.snapshot.dataset
        return name if name in dataset_names(store) else None

    def parts(self) -> list["Run"]:
        """The runs that hold its models: itself, or one for each language."""
        return [Run(self.folder / name) for name in self.settings.parts()] or [self]

    def model(self, data: Snapshot, epoch: Epoch = "best") -> "Model[Any]":
        """`data` has its features by role."""
        from safetensors import SafetensorError
        from safetensors.torch import load_file

        path = self.weights_path(epoch)
        if not path.exists():
            raise InputError(
                f"{self.folder} has no {path.name} yet. Run its train command again to finish it."
            )
        model = self.record.new_model(data)
        try:
            model.restore(load_file(path))
        except (SafetensorError, KeyError) as error:
            raise InputError(f"Cannot read the weights in {path}: {error}") from None
        return model.eval()
