"""`qwen_caption`: Qwen3-VL's description of a video, with its tokens and last-layer states."""

from abc import abstractmethod
from string import Formatter
from typing import TYPE_CHECKING, TypeVar

from pydantic import Field, field_validator

from featcache.backbones.checkpoints import Resolver
from featcache.backbones.qwen_files import locate_qwen
from featcache.errors import InputError
from featcache.features.fingerprints import digest_json
from featcache.features.spec import Checkpoint, Kind
from featcache.features.values import Transcript
from featcache.media.requests import Sampling
from featcache.teachers.base import (
    CAPTIONS_ROLE,
    Cost,
    Given,
    Location,
    Reads,
    Runner,
    Teacher,
    TeacherSettings,
    transformer_flops,
)
from featcache.teachers.covr_prompts import Style, gallery_prompt

if TYPE_CHECKING:
    from featcache.backbones.compute import Compute

_TOKEN_PIXELS = 2 * 32 * 32
_TEXT = "text"
_USUAL_PROMPT_TOKENS = 300
_CPU_CACHE_BYTES = 2**32  # for the keys and values of a batch, at their largest


class QwenSettings(TeacherSettings):
    model: Location = "Qwen/Qwen3-VL-2B-Instruct"
    style: Style = "reasoning"
    fps: float = Field(1.0, gt=0, le=60)
    max_frames: int = Field(32, ge=2, le=768, multiple_of=2)
    max_pixels: int = Field(2**21, ge=_TOKEN_PIXELS, le=2**26)  # of all frames together
    max_new_tokens: int = Field(256, ge=1, le=8192)
    temperature: float = Field(0.0, ge=0, le=10)  # 0 is greedy
    top_p: float = Field(0.9, gt=0, le=1)
    top_k: int = Field(50, ge=1)
    seed: int = 0
    states: bool = True


class QwenCaptionSettings(QwenSettings):
    prompt: str | None = Field(None, min_length=1)  # in place of the style's

    @field_validator("prompt")
    @classmethod
    def _check_names(cls, prompt: str | None) -> str | None:
        _names(prompt or "")
        return prompt


def _names(prompt: str) -> list[str]:
    advice = "braces hold `text` or a feature's name, as in {whisper}; write {{ and }} for braces"
    try:
        fields = [field[1:] for field in Formatter().parse(prompt) if field[1] is not None]
    except ValueError:
        raise ValueError(advice) from None
    names = [name or "" for name, *_ in fields]
    if any(any(field[1:]) for field in fields) or not all(map(str.isidentifier, names)):
        raise ValueError(advice)
    if CAPTIONS_ROLE in names:
        raise ValueError("a prompt cannot read captions; {text} is the manifest's `text` column")
    return list(dict.fromkeys(names))


S = TypeVar("S", bound=QwenSettings)


class QwenTeacher(Teacher[S]):
    loads_once = True

    @property
    def kind(self) -> Kind:
        return "text"

    @property
    def frames(self) -> Sampling:
        return Sampling(self.settings.max_frames, "pairs", fps=self.settings.fps)

    @property
    def reserved_tokens(self) -> int:
        """Of the context, besides the video and an item's `text`."""
        return self.settings.max_new_tokens

    @abstractmethod
    def text(self, given: Given) -> str:
        """An item's prompt, or what its prompts are made from."""

    def checkpoint(self, resolver: Resolver) -> Checkpoint:
        checkpoint = resolver.resolve("qwen", self.settings.model, locate_qwen)
        needed = self._video_tokens(checkpoint) + self.reserved_tokens
        if needed >= (context := checkpoint.config["text"]["max_position_embeddings"]):
            raise InputError(
                f"The video and the reply may take {needed:,} tokens, but {checkpoint.name} reads "
                f"{context:,}. Lower max_frames, max_pixels or max_new_tokens."
            )
        return checkpoint

    def _video_tokens(self, checkpoint: Checkpoint) -> int:
        """At most, with the words that give the times."""
        vision, frames = checkpoint.config["vision"], self.settings.max_frames
        if checkpoint.config["family"] == "qwen3_vl":
            return self.settings.max_pixels // _TOKEN_PIXELS + 5 * frames
        return int(frames * (16 + (vision["image_size"] / 16 / vision["scale_factor"]) ** 2))

    def _row_bytes(self, checkpoint: Checkpoint) -> int:
        """An item's keys and values in float32: its video's, and a copy that its reply extends."""
        text = checkpoint.config["text"]
        tokens = 2 * self._video_tokens(checkpoint) + _USUAL_PROMPT_TOKENS + self.reserved_tokens
        numbers: int = text["num_hidden_layers"] * text["num_key_value_heads"] * text["head_dim"]
        return 8 * tokens * numbers

    def batch_size(self, checkpoint: Checkpoint, device_type: str) -> int:
        """A CPU cannot be relied on to say that it is out of memory, so there it is bounded."""
        fitting = _CPU_CACHE_BYTES // self._row_bytes(checkpoint)
        return max(1, min(16, fitting)) if device_type == "cpu" else 64

    def cost(self, checkpoint: Checkpoint, audio_seconds: float) -> Cost:
        text, vision = checkpoint.config["text"], checkpoint.config["vision"]
        video, written = self._video_tokens(checkpoint), self.settings.max_new_tokens
        tokens = video + _USUAL_PROMPT_TOKENS + 2 * self.reserved_tokens  # writing is slower
        flops = transformer_flops(tokens, text["num_hidden_layers"], text["hidden_size"])
        patches = video * vision.get("scale_factor", 2) ** 2
        depth = vision.get("depth") or vision["num_hidden_layers"]
        flops += patches / 512 * transformer_flops(512, depth, vision["hidden_size"])
        return Cost(written * (20 + 2 * text["hidden_size"] * self.settings.states), flops)

    def memory_bytes(self, checkpoint: Checkpoint) -> float:
        """Its bfloat16 weights in float32, should the audit fall back; and a batch's keys."""
        batch = self.batch_size(checkpoint, "cpu") * self._row_bytes(checkpoint)
        return 2 * checkpoint.size_bytes + batch


class QwenCaption(QwenTeacher[QwenCaptionSettings]):
    settings_type = QwenCaptionSettings

    @property
    def _prompt(self) -> str:
        return self.settings.prompt or gallery_prompt(self.settings.style)

    @property
    def reads(self) -> Reads:
        names = _names(self._prompt)
        features = tuple(name for name in names if name != _TEXT)
        return Reads(self.frames, text=_TEXT in names, features=features)

    def versions(self) -> dict[str, str]:
        return super().versions() | {"prompt": digest_json(self._prompt)[:12]}

    def text(self, given: Given) -> str:
        texts = {n: v.text if isinstance(v, Transcript) else v for n, v in given.features.items()}
        return self._prompt.format_map(texts | {_TEXT: given.text})

    def load(self, checkpoint: Checkpoint, compute: "Compute") -> Runner:
        from featcache.teachers.qwen_runner import CaptionRunner

        return CaptionRunner(self, checkpoint, compute)
