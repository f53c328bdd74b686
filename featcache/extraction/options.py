"""What to extract. The names are the same in Python, on the command line and in flows."""

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field


class ExtractOptions(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    source: str = Field(min_length=1)
    store: str = Field(min_length=1)
    features: tuple[str, ...] = ()
    recipe: str | None = None
    settings: dict[str, Any] = {}  # {"clip.num_frames": 32}
    media: str | None = None
    name: str | None = Field(None, min_length=1)
    class_prompt: str | None = None
    device: Literal["auto", "cpu", "cuda"] = "auto"
    retry_failed: bool = False
    force: tuple[str, ...] = ()
