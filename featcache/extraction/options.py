"""What to extract. The names are the same in Python, on the command line and in flows."""

import re
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from featcache.errors import InputError


class RunOptions(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    store: str = Field(min_length=1)
    features: tuple[str, ...] = ()
    recipe: str | None = None
    settings: dict[str, Any] = {}  # {"clip.num_frames": 32}
    name: str | None = Field(None, min_length=1)
    device: Literal["auto", "cpu", "cuda"] = "auto"
    backend: str | None = None  # None for the store's last choice
    cluster: str | None = None
    shard: str | None = None
    retry_failed: bool = False
    force: tuple[str, ...] = ()

    @property
    def recipe_name(self) -> str | None:
        return Path(self.recipe).stem if self.recipe else None

    @property
    def share(self) -> tuple[int, int] | None:
        """`shard` as an index from 0 and a count. Arrays may count from 0 or 1, so N/N is 0/N."""
        if self.shard is None:
            return None
        parts = re.fullmatch(r"(\d{1,6})/(\d{1,6})", self.shard.strip())
        index, count = map(int, parts.groups()) if parts else (0, 0)
        if not count or index > count:
            raise InputError(
                f"--shard {self.shard}: write it as 3/8 for task 3 of 8, counting from 0 or from 1."
            )
        return index % count, count


class ExtractOptions(RunOptions):
    source: str = Field(min_length=1)
    media: str | None = None
    class_prompt: str | None = None


class RebuildOptions(RunOptions):
    """`features` and `recipe` choose among what the dataset already has."""
