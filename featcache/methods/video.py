"""What the video methods share: CLIP's two sides, frozen or partly trained, and the optimiser."""

import math
from typing import Literal, TypeVar

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor, nn

from featcache.backbones.clip_files import is_plain
from featcache.backbones.clip_tops import SHIFTED_BLOCKS, TextTop, VisionTop, tower_layers
from featcache.backbones.trainable import Block
from featcache.backbones.weights import Weights
from featcache.errors import InputError
from featcache.features.batches import Batch
from featcache.features.spec import FeatureSpec
from featcache.methods.model import Context, Model, TrainSettings, adamw
from featcache.methods.needs import Need, is_english

_WARM_UP_SHARE = 0.1


class VideoSettings(TrainSettings):
    text_blocks: int = Field(0, ge=0)  # of CLIP's last blocks, trained at `clip_rate`
    vision_blocks: int = Field(0, ge=0)
    clip_rate: float = Field(1e-6, ge=0)
    padding: Literal["masked", "released"] = "masked"
    start: Literal["zero-shot", "paper"] = "zero-shot"
    logit_scale: float = Field(100, gt=0)

    @property
    def shifts_patches(self) -> bool:
        return False

    def needs(self, training: bool) -> dict[str, Need]:
        text = Need(("clip_text",), lambda s: is_english(s) and self.can_tune_text(s))
        run = max(self.vision_blocks, SHIFTED_BLOCKS * self.shifts_patches)
        if not run:
            return {"text": text, "frames": Need(("clip",), same_model_as="text")}
        frames = Need(
            ("clip",),
            lambda spec: (cached_blocks(spec, "vision_cfg") or 0) >= run,
            (f"clip.block={-run}",),
            same_model_as="text",
        )
        return {"text": text, "frames": frames}

    def can_tune_text(self, spec: FeatureSpec) -> bool:
        return not self.text_blocks or is_plain_clip(spec)


def is_plain_clip(spec: FeatureSpec) -> bool:
    return spec.teacher in ("clip", "clip_text", "clip_speech") and is_plain(spec.weights.config)


def cached_blocks(spec: FeatureSpec, tower: Literal["vision_cfg", "text_cfg"]) -> int | None:
    """How many of the tower's blocks come after the tokens that the feature stores."""
    if (block := spec.settings.get("block")) is None or not is_plain_clip(spec):
        return None
    layers = tower_layers(spec.weights, tower)
    return int(layers - block % layers)


S = TypeVar("S", bound=VideoSettings)


class VideoModel(Model[S]):
    def __init__(self, settings: S, context: Context) -> None:
        super().__init__(settings, context)
        text, frames = (context.data[role].spec for role in ("text", "frames"))
        shape, self.width = context.shapes["frames"], context.shapes["text"][-1]
        if len(shape) != 2 or shape[-1] != self.width:
            raise InputError(
                f"The frames are {list(shape)} and the captions [{self.width}]. This method reads "
                "[frames, dim] and [dim] from one model."
            )
        self.num_frames: int = frames.settings.get("num_frames", shape[0])
        self.heads = max(2, self.width // 64) if self.width % 64 == 0 else 2 - self.width % 2
        self.masked, self._context = settings.padding == "masked", context
        self.clip = nn.ModuleDict()  # what trains at `clip_rate`
        if settings.text_blocks:
            self.clip["text"] = self.text_top(text)
        if settings.vision_blocks or settings.shifts_patches:
            first = tower_layers(frames.weights, "vision_cfg") - (
                cached_blocks(frames, "vision_cfg") or 0
            )
            top = VisionTop(frames.weights, first, settings.vision_blocks, settings.shifts_patches)
            self.clip["vision"] = top if settings.vision_blocks else top.requires_grad_(False)
        name = "padding_tokens" if "vision" in self.clip else "padding_values"
        self.padding_frame = self.constant("frames", name)

    def tower_roles(self) -> list[str]:
        """Those that CLIP's text tower encodes."""
        return ["text"]

    def text_top(self, spec: FeatureSpec) -> TextTop:
        """It starts from cached tokens where all its inputs have the same ones, else from ids."""
        layers, trained = tower_layers(spec.weights, "text_cfg"), self.settings.text_blocks
        if trained > layers:
            raise InputError(f"text_blocks is {trained}, but {spec.weights.name} has {layers}.")
        data = self._context.data
        cached = {cached_blocks(data[role].spec, "text_cfg") or 0 for role in self.tower_roles()}
        usable = len(cached) == 1 and min(cached) >= trained
        return TextTop(spec.weights, layers - min(cached) if usable else None, trained)

    def constant(self, role: str, name: str) -> nn.Buffer | None:
        """What the released code puts in place of nothing. True masking has no use for it."""
        if self.masked:
            return None
        constants = self._context.data[role].constants
        if name not in constants:
            raise InputError(
                f"padding=released needs the {role} as the method's own recipe makes them."
            )
        return nn.Buffer(torch.from_numpy(constants[name]), persistent=False)

    def arrays(self) -> dict[str, tuple[str, str]]:
        arrays = {"frames": ("frames", "tokens")} if "vision" in self.clip else {}
        for role in self.tower_roles() if "text" in self.clip else ():
            arrays[role] = role, "token_ids" if self.clip["text"].reads_ids else "tokens"
        return arrays

    def encode_texts(self, batch: Batch) -> Tensor:
        text: Tensor = batch["text"]
        if "text" in self.clip:
            text = self.clip["text"](text, only=batch["text_mask"].sum(1) - 1)
        return text.float()

    def frames(self, batch: Batch) -> tuple[Tensor, Tensor, Tensor]:
        """(videos, num_frames, width); which are real; and which the model's layers may see."""
        x, real = batch["frames"], batch["frames_mask"]
        real = real if real.ndim == 2 else real[:, None].expand(x.shape[:2])
        if (lacking := self.num_frames - x.shape[1]) < 0:
            raise InputError(f"An item has {x.shape[1]} frames; the model reads {self.num_frames}.")
        x, real = F.pad(x.float(), (0, 0) * (x.ndim - 2) + (0, lacking)), F.pad(real, (0, lacking))
        if self.padding_frame is not None:
            x[~real] = self.padding_frame
        seen = real if self.masked else torch.ones_like(real)
        return (self.clip["vision"](x, seen).float() if "vision" in self.clip else x), real, seen

    def clip_text_weights(self) -> Weights | None:
        """CLIP's text tower, if it has this model's width."""
        spec = self._context.data["text"].spec
        if is_plain_clip(spec):
            weights = Weights.of(spec.weights)
            if len(weights["ln_final.bias"]) == self.width:
                return weights
        return None

    @torch.no_grad()
    def start_from_clip(self, positions: Tensor, *stacks: nn.ModuleList) -> None:
        """As the papers do: CLIP's text positions, and its first text blocks for each stack.

        A zero-shot start leaves out the positions and each block's output layers, so that the
        stack passes its input through until it has learned something better.
        """
        weights, as_paper = self.clip_text_weights(), self.settings.start == "paper"
        if weights is None and as_paper:
            raise InputError("start=paper needs a plain CLIP whose text width is its embedding's.")
        if weights is not None and as_paper:
            table = weights["positional_embedding"][: len(positions)]
            positions[: len(table)] = table
        for number, block in ((n, each) for stack in stacks for n, each in enumerate(stack)):
            assert isinstance(block, Block)
            for name, parameter in block.named_parameters() if weights else ():
                stored = weights and weights.get(f"transformer.resblocks.{number}.{name}")
                if isinstance(stored, Tensor) and stored.shape == parameter.shape:
                    parameter.copy_(stored)
            for layer in () if as_paper else (block.attn.out_proj, block.mlp.c_proj):
                layer.weight.zero_(), layer.bias.zero_()

    def rate_of(self, name: str) -> float:
        return self.settings.clip_rate if name.startswith("clip.") else self.settings.rate

    def optimiser(self) -> torch.optim.Optimizer:
        optimiser = adamw(
            self, self.rate_of, self.settings.weight_decay, betas=(0.9, 0.98), eps=1e-6
        )
        # The papers' Adam has no bias correction, which after this many steps torch's has neither.
        for parameter in (each for group in optimiser.param_groups for each in group["params"]):
            optimiser.state[parameter] = {
                "step": torch.tensor(1e4, device=parameter.device),
                "exp_avg": torch.zeros_like(parameter),
                "exp_avg_sq": torch.zeros_like(parameter),
            }
        return optimiser

    def rate_factor(self, step: int, steps: int) -> float:
        progress = (step + 0.5) / steps
        if progress < _WARM_UP_SHARE:
            return progress / _WARM_UP_SHARE
        return (1 + math.cos(math.pi * progress)) / 2
