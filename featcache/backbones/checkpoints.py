"""Turning a model's name into exact files, once, and finding those files again. No torch."""

import json
import os
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from featcache.errors import FeatcacheError, InputError
from featcache.features.durable import publish
from featcache.features.fingerprints import Signature, digest_file, digest_json, signature
from featcache.features.spec import Checkpoint
from featcache.features.store import Store

_SHARDS = "model.safetensors.index.json"


@dataclass
class ModelFiles:
    """The files of one model, in a local folder or at one revision of a hub repository."""

    location: str
    revision: str | None = None  # None for a folder

    @classmethod
    def named(cls, name: str) -> "ModelFiles":
        """From a folder's path, `org/repo` or `org/repo@revision`."""
        path = os.path.expanduser(name)
        if os.path.isdir(path):
            return cls(os.path.abspath(path))
        repository, _, revision = name.partition("@")
        if name.startswith(("/", ".", "~")) or repository.count("/") != 1:
            raise InputError(
                f"The model {name!r} is neither a folder nor a hub id like 'org/name'."
            )
        return cls(repository, revision or "main")

    def find(self, file: str) -> Path | None:
        if self.revision is None:
            path = Path(self.location, file)
            return path if path.is_file() else None
        from huggingface_hub import errors, hf_hub_download

        try:
            path = Path(hf_hub_download(self.location, file, revision=self.revision))
        except errors.RemoteEntryNotFoundError:
            return None
        except (errors.HfHubHTTPError, OSError, ValueError) as error:
            # A mirror may answer a plain 404 for a file that the model does not have.
            status = getattr(getattr(error.__cause__ or error, "response", None), "status_code", 0)
            if status == 404 and re.fullmatch("[0-9a-f]{40}", self.revision):
                return None
            cause = str(error.__cause__ or error).strip().splitlines()[0].rstrip(".")
            cause = f"status {status} for {file}" if status else cause
            raise InputError(
                f"Cannot get the model {self.location!r} from the Hugging Face hub ({cause}). "
                "Check the name, the network and your access, or give a local folder instead."
            ) from None
        self.revision = path.parent.name  # the commit, so that all files come from the same one
        return path

    def require(self, *choices: str) -> Path:
        """The first of `choices` that the model has."""
        path = next(filter(None, map(self.find, choices)), None)
        if path is None:
            raise InputError(f"The model {self.location} has no {' or '.join(choices)}.")
        return path

    def weight_files(self) -> list[Path]:
        """In the transformers layout, whole or in shards."""
        first = self.require("model.safetensors", _SHARDS, "pytorch_model.bin")
        if first.name != _SHARDS:
            return [first]
        shards = set(self.read_json(_SHARDS)["weight_map"].values())
        return [self.require(shard) for shard in sorted(shards)]

    def read_json(self, file: str) -> dict[str, Any]:
        path = self.require(file)
        try:
            return dict(json.loads(path.read_bytes()))
        except (ValueError, TypeError) as error:
            raise InputError(f"{path} is not a JSON object: {error}") from None


@dataclass(frozen=True)
class Located:
    """What a family of models needs in order to run one."""

    files: ModelFiles
    paths: list[Path]
    config: dict[str, Any]


def one_file(name: str, config: dict[str, Any]) -> Located:
    path = Path(os.path.abspath(os.path.expanduser(name)))
    if not path.is_file():
        raise InputError(f"There is no file {name}.")
    return Located(ModelFiles(str(path.parent)), [path], config)


Locate = Callable[[str], Located]


class Resolver:
    """Hub names are resolved once for a store, so a moved branch changes nothing unasked."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._resolved: dict[tuple[str, str], Checkpoint] = {}
        self._unsaved: list[Callable[[], None]] = []

    def resolve(self, family: str, name: str, locate: Locate) -> Checkpoint:
        if (family, name) not in self._resolved:
            memory = self._store.root / "models" / f"{digest_json([family, name])[:20]}.json"
            if memory.exists() and not os.path.exists(name):
                checkpoint = Checkpoint.model_validate_json(memory.read_bytes())
            else:
                checkpoint = self._digest(name, locate(name))
                if checkpoint.revision is not None:
                    data = checkpoint.model_dump_json(indent=1).encode()
                    self._unsaved.append(lambda: publish(memory, data))
            self._resolved[family, name] = checkpoint
        return self._resolved[family, name]

    def _digest(self, name: str, located: Located) -> Checkpoint:
        digests = zip(located.paths, self.digests(name, located.paths), strict=True)
        return Checkpoint(
            digests={path.name: digest for path, digest in digests},
            config=json.loads(json.dumps(located.config)),  # as it will come back from the store
            name=located.files.location if os.path.isdir(name) else name,
            location=located.files.location,
            revision=located.files.revision,
            size_bytes=sum(path.stat().st_size for path in located.paths),
        )

    def digests(self, name: str, paths: list[Path]) -> list[str]:
        """Of the files of the model `name`, which are read only if they have changed."""
        if not paths:
            return []
        hashes = self._store.file_hashes(paths[0])
        hashes.look_up(map(str, paths))
        for fault in hashes.faults.values():
            raise InputError(f"Cannot read the model {name}. {fault}")
        self._unsaved.append(hashes.remember)
        return [hashes.digests[str(path)][1].hex() for path in paths]

    def remember(self) -> None:
        while self._unsaved:
            self._unsaved.pop()()


def fetch(checkpoint: Checkpoint) -> dict[str, Path]:
    """The checkpoint's files by name, each checked against its digest."""
    files = ModelFiles(checkpoint.location, checkpoint.revision)
    paths = {name: files.require(name) for name in checkpoint.digests}
    for name, path in paths.items():
        if _digest(path, signature(path.stat())) != checkpoint.digests[name]:
            raise FeatcacheError(
                f"{path} is not the file that this feature was defined with. Restore it, "
                "or run extract again to build a new feature from it."
            )
    return paths


@cache
def _digest(path: Path, _: Signature) -> str:
    return digest_file(path).hex()
