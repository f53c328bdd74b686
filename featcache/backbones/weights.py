"""Named tensors from a checkpoint's files, read strictly and without unpickling code."""

import pickle
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import safetensors
import torch
from safetensors.torch import load_file

from featcache.errors import InputError


class Weights:
    """A view of the tensors under one prefix. A missing one is an error, never a random one."""

    def __init__(self, tensors: Mapping[str, torch.Tensor], prefix: str = "") -> None:
        self.tensors, self._prefix = tensors, prefix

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
            except (safetensors.SafetensorError, pickle.UnpicklingError, RuntimeError) as error:
                cause = str(error).splitlines()[0]
                raise InputError(f"Cannot read the weights in {path}: {cause}") from None
            for name, tensor in state.get("state_dict", state).items():
                tensors[name.removeprefix("module.")] = tensor
        return cls(tensors)

    def under(self, prefix: str) -> "Weights":
        return Weights(self.tensors, f"{self._prefix}{prefix}.")

    def get(self, name: str) -> torch.Tensor | None:
        return self.tensors.get(self._prefix + name)

    def __getitem__(self, name: str) -> torch.Tensor:
        tensor = self.get(name)
        if tensor is None:
            raise InputError(f"The model's weights lack {self._prefix}{name}; its config needs it.")
        return tensor
