"""CLIP4Clip (Luo et al., 2021): the mean of the frames, after a sequence transformer or not."""

from typing import Literal

import torch
from pydantic import Field
from torch import nn

from featcache.backbones.trainable import Block
from featcache.features.batches import Batch
from featcache.methods.model import (
    Context,
    Sample,
    Step,
    Tensors,
    contrastive_loss,
    masked_mean,
    unit,
)
from featcache.methods.video import VideoModel, VideoSettings


class Clip4ClipSettings(VideoSettings):
    pooling: Literal["transformer", "mean"] = "transformer"
    layers: int = Field(4, ge=1)


class Clip4Clip(VideoModel[Clip4ClipSettings]):
    settings_type = Clip4ClipSettings

    def __init__(self, settings: Clip4ClipSettings, context: Context) -> None:
        super().__init__(settings, context)
        layers = settings.layers * (settings.pooling == "transformer")
        self.blocks = nn.ModuleList(Block(self.width, self.heads) for _ in range(layers))
        if layers:
            self.positions = nn.Parameter(torch.zeros(self.num_frames, self.width))
        # A mean of frozen frames has no weights, so one linear map stands in for CLIP's own.
        self.adapter: nn.Module = nn.Identity()
        if not (layers or settings.text_blocks or settings.vision_blocks):
            self.adapter = nn.Linear(self.width, self.width, bias=False)
            nn.init.eye_(self.adapter.weight)

    def initialise(self, sample: Sample) -> None:
        if self.blocks:
            self.start_from_clip(self.positions, self.blocks)

    def encode_items(self, batch: Batch) -> Tensors:
        frames, real, _ = self.frames(batch)
        if self.blocks:  # the released code masks these too
            x = frames + self.positions
            for block in self.blocks:
                x = block(x, real)
            frames = frames + x
        return {"vectors": self.adapter(masked_mean(unit(frames), real)).float()}

    def forward(self, batch: Batch, step: Step) -> Tensors:
        texts, vectors = self.encode_texts(batch), self.encode_items(batch)["vectors"]
        scores = self.score(step.gather(texts), {"vectors": step.gather(vectors)})
        return {
            "contrastive": contrastive_loss(self.settings.logit_scale * scores, step.duplicates)
        }
