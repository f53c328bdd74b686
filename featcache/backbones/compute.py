"""Where a network runs, and in which number type."""

from contextlib import AbstractContextManager
from dataclasses import dataclass, replace

import torch

from featcache.errors import FeatcacheError, InputError


@dataclass(frozen=True)
class Compute:
    """Only matrix products use `dtype`. Stems, norms and the residual stream stay in float32."""

    device: torch.device
    dtype: torch.dtype = torch.float32
    # Otherwise weights stay in their mapped file and are fetched at each use: slow, but it loads
    # at once and holds no memory, which suits a float32 check or a single query.
    resident: bool = True
    integers: bool = False  # a network that can also runs its later blocks in int8
    coarse: bool = False  # it may take the errors that the class `fast` allows

    @property
    def reference(self) -> "Compute":
        return Compute(self.device, resident=False)

    @property
    def exact(self) -> "Compute":
        return Compute(self.device)

    @property
    def in_float32(self) -> "Compute":
        return replace(self, dtype=torch.float32)

    @property
    def fastest(self) -> "Compute":
        if self.device.type == "cuda":
            return replace(self, dtype=torch.float16, resident=True)
        if torch.backends.cpu.get_cpu_capability() == "AVX512" and _has_native_bfloat16():
            return replace(self, dtype=torch.bfloat16, resident=True)
        return replace(self, dtype=torch.float32, resident=True)

    def __str__(self) -> str:
        return "int8" if self.integers else str(self.dtype).removeprefix("torch.")


def choose_device(name: str) -> torch.device:
    if name == "cuda" and not torch.cuda.is_available():
        raise InputError("--device cuda was asked for, but torch finds no GPU. Use --device cpu.")
    if name == "cpu" or not torch.cuda.is_available():
        return torch.device("cpu")
    return torch.device("cuda", torch.cuda.current_device())


def true_float32() -> AbstractContextManager[None]:
    """Left alone, cuDNN rounds float32 convolutions to TF32."""
    flags: AbstractContextManager[None] = torch.backends.cudnn.flags(enabled=True, allow_tf32=False)
    return flags


def out_of_memory(purpose: str) -> FeatcacheError:
    return FeatcacheError(
        f"The device has no memory {purpose}. Free some, extract fewer features at a time, or "
        "choose a smaller model. Finished items are kept."
    )


def _has_native_bfloat16() -> bool:
    return bool(torch.cpu.get_capabilities().get("avx512_bf16"))
