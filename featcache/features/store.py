"""A store's folder: its format version and where each thing lies in it."""

import json
import os
import re
import tempfile
from dataclasses import dataclass
from pathlib import Path

from featcache.errors import InputError, StoreError
from featcache.features.backends import BACKENDS, checked_backend
from featcache.features.durable import publish, published
from featcache.features.file_hashes import FileHashes
from featcache.features.fingerprints import digest_json
from featcache.features.spec import FeatureSpec

FORMAT_VERSION = 1
_MARKER = "featcache.json"


@dataclass(frozen=True)
class Store:
    root: Path

    @classmethod
    def at(cls, path: str | Path) -> "Store":
        """The store at `path`, which need not exist yet."""
        store = cls(Path(os.path.abspath(os.path.expanduser(path))))
        if store.exists:
            store._check_version()
        elif store.root.is_file():
            raise InputError(f"The store {path} is a file. Give a folder.")
        return store

    @classmethod
    def existing(cls, path: str | Path) -> "Store":
        store = cls.at(path)
        if not store.exists:
            raise InputError(
                f"There is no store at {path}. Make one: featcache extract SOURCE --store {path}"
            )
        return store

    @property
    def exists(self) -> bool:
        return os.path.isfile(self.root / _MARKER)

    def _check_version(self) -> None:
        marker = self.root / _MARKER
        try:
            version = int(json.loads(marker.read_bytes())["format_version"])
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise StoreError(f"Cannot read the format version in {marker}: {error}") from None
        if version > FORMAT_VERSION:
            raise StoreError(
                f"{self.root} has store format {version}, and this featcache reads up to "
                f"{FORMAT_VERSION}. Upgrade featcache."
            )

    def check_writable(self) -> None:
        """Fail, making nothing, unless the store can be made or added to."""
        nearest = next(
            folder for folder in (self.root, *self.root.parents) if os.path.exists(folder)
        )
        try:
            tempfile.TemporaryFile(dir=nearest, prefix=".").close()
            names = os.listdir(nearest) if nearest == self.root else []
        except OSError as error:
            raise InputError(
                f"Cannot write to the store {self.root}: {error.strerror}. "
                "Choose a --store that you can write to."
            ) from None
        if any(name[0] != "." and name != "lost+found" for name in names) and not self.exists:
            raise InputError(
                f"{self.root} holds other files and is not a store. Choose a new or empty folder."
            )

    def create(self) -> None:
        if not self.exists:
            publish(self.root / _MARKER, json.dumps({"format_version": FORMAT_VERSION}).encode())
            (self.root / "running").mkdir(exist_ok=True)  # gc needs it when the disk is full

    @property
    def backend(self) -> str:
        """The one last chosen, which writers use unless they are given another."""
        try:
            name = (self.root / "backend").read_text("ascii", "replace").strip()
        except FileNotFoundError:
            name = ""
        return name if name in BACKENDS else "zarr"

    def remember_backend(self, name: str) -> None:
        if checked_backend(name) != self.backend:
            publish(self.root / "backend", name.encode())

    def feature_folder(self, key: str) -> Path:
        return self.root / "features" / key

    def feature_keys(self) -> list[str]:
        names = published(self.root / "features", "")
        return [name for name in names if re.fullmatch(r"\w*-[0-9a-f]{20}", name)]

    def constants_path(self, key: str) -> Path:
        return self.feature_folder(key) / "constants.npz"

    def add_feature(self, spec: FeatureSpec) -> None:
        """Record what a feature's folder holds, for readers that have no teacher installed."""
        path = self.feature_folder(spec.key) / "feature.json"
        if not path.exists():
            publish(path, spec.model_dump_json(indent=1).encode())

    def file_hashes(self, source: str | Path) -> FileHashes:
        """The remembered digests of the files of one dataset or local model."""
        return FileHashes(self.root / "hashes" / f"{digest_json(str(source))}.parquet")
