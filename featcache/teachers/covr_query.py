"""`covr_query`: the description of what a clip would show after the item's edit."""

from typing import TYPE_CHECKING, Literal

from pydantic import Field

from featcache.features.fingerprints import digest_json
from featcache.features.spec import Checkpoint
from featcache.teachers.base import Given, Reads, Runner
from featcache.teachers.covr_prompts import TraceForm, merge_prompt, target_prompt, trace_prompt
from featcache.teachers.qwen import QwenSettings, QwenTeacher

if TYPE_CHECKING:
    from featcache.backbones.compute import Compute

_WORDING_TOKENS = 256
_DRAFT_TEMPERATURE = 0.9  # greedy drafts would all be the same


class CovrQuerySettings(QwenSettings):
    strategy: Literal["direct", "reason", "refine"] = "reason"
    trace: TraceForm = "slots"
    num_traces: int = Field(5, ge=2, le=32)  # to refine
    max_trace_tokens: int = Field(384, ge=1, le=2048)
    trace_temperature: float | None = Field(None, ge=0, le=10)

    @property
    def drafts(self) -> int:
        return {"direct": 0, "reason": 1, "refine": self.num_traces}[self.strategy]

    @property
    def draft_temperature(self) -> float:
        usual = _DRAFT_TEMPERATURE if self.strategy == "refine" else self.temperature
        return usual if self.trace_temperature is None else self.trace_temperature


class CovrQuery(QwenTeacher[CovrQuerySettings]):
    settings_type = CovrQuerySettings
    shares_model_with = "qwen_caption"
    shared_settings = tuple(name for name in QwenSettings.model_fields if name != "states")

    @property
    def reads(self) -> Reads:
        return Reads(self.frames, text=True)

    @property
    def reserved_tokens(self) -> int:
        settings = self.settings
        traces = (settings.drafts + (settings.strategy == "refine")) * settings.max_trace_tokens
        return _WORDING_TOKENS + traces + settings.max_new_tokens

    def versions(self) -> dict[str, str]:
        style, form = self.settings.style, self.settings.trace
        wording = [
            trace_prompt(style, form, ""),
            merge_prompt(style, form, "", ["a"]),
            target_prompt(style, "", "a"),
        ]
        return super().versions() | {"prompt": digest_json(wording)[:12]}

    def text(self, given: Given) -> str:
        return given.text

    def load(self, checkpoint: Checkpoint, compute: "Compute") -> Runner:
        from featcache.teachers.covr_runner import QueryRunner

        return QueryRunner(self, checkpoint, compute)
