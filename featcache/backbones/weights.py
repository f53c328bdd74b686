"""Named tensors from a checkpoint's files, read strictly and without unpickling code."""

import copy
import pickle
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import safetensors
import torch
from safetensors.torch import load_file

from featcache.backbones.checkpoints import fetch
from featcache.errors import InputError
from featcache.features.spec import Checkpoint


class Weights:
    """A view of the tensors under one prefix. A missing one is an error, never a random one."""

    def __init__(self, tensors: Mapping[str, torch.Tensor]) -> None:
        self.tensors, self._prefix = tensors, ""
        self.read: set[str] = set()  # through any view

    @classmethod
    def of(cls, checkpoint: Checkpoint) -> "Weights":
        paths = fetch(checkpoint).values()
        return cls.load(path for path in paths if path.suffix not in (".json", ".txt"))

    @classmethod
    def load(cls, paths: Iterable[Path]) -> "Weights":
        """Mapped, so only the tensors that are used are ever read."""
        tensors: dict[str, torch.Tensor] = {}
        state: Any
        for path in paths:
            try:
                if path.suffix == ".safetensors":
                    state = load_file(path)
                else:
                    state = torch.load(path, "cpu", weights_only=True, mmap=True)
            except (
                safetensors.SafetensorError,
                pickle.UnpicklingError,
                RuntimeError,
                OSError,
            ) as error:
                cause = str(error).splitlines()[0]
                raise InputError(f"Cannot read the weights in {path}: {cause}") from None
            if not isinstance(state, Mapping):
                raise InputError(f"{path} holds no named weights.")
            for name, tensor in state.get("state_dict", state).items():
                tensors[name.removeprefix("module.")] = tensor
        return cls(tensors)

    def under(self, prefix: str) -> "Weights":
        view = copy.copy(self)
        view._prefix = f"{self._prefix}{prefix}."
        return view

    def get(self, name: str) -> torch.Tensor | None:
        self.read.add(self._prefix + name)
        return self.tensors.get(self._prefix + name)

    def __getitem__(self, name: str) -> torch.Tensor:
        tensor = self.get(name)
        if tensor is None:
            raise InputError(f"The model's weights lack {self._prefix}{name}; its config needs it.")
        return tensor
