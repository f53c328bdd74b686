"""EagleNet (Chen et al., CVPR 2026). Its whole head runs for every pair of text and video."""

from typing import Literal

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor, nn

from featcache.features.batches import Batch
from featcache.methods.eaglenet.energy import Energy, EnergyKind, EnergyPooling
from featcache.methods.eaglenet.head import GraphKind, Head, Pairs, support_texts
from featcache.methods.eaglenet.noise import uniform
from featcache.methods.model import Context, Sample, Step, Tensors, contrastive_loss
from featcache.methods.video import VideoModel, VideoSettings


class EagleNetSettings(VideoSettings):
    batch_size: int = Field(64, ge=2)
    candidates: int = Field(20, ge=1)
    noise: Literal["uniform", "gaussian"] = "uniform"
    graph: GraphKind = "relational"
    graph_heads: int = Field(4, ge=1)
    frame_positions: bool = False
    patch_shift: bool | None = None  # by default, whenever its two blocks are trained
    loss: Literal["sigmoid", "softmax"] = "sigmoid"
    support_weight: float = Field(0.8, ge=0)
    energy: EnergyKind | Literal["none"] = "mlp"
    energy_pooling: EnergyPooling = "mean"
    energy_weight: float = Field(1, ge=0)
    # On frozen features this is the only energy term whose gradient reaches the head.
    support_energy_weight: float = Field(1, ge=0)
    langevin_steps: int = Field(20, ge=0)

    @property
    def shifts_patches(self) -> bool:
        return self.vision_blocks >= 2 if self.patch_shift is None else self.patch_shift


def sigmoid_loss(
    scores: Tensor, log_scale: Tensor, bias: Tensor, ignored: Tensor | None = None
) -> Tensor:
    signs = 1 - 2 * torch.eye(len(scores), device=scores.device)
    each = F.softplus(signs * (log_scale.exp() * scores + bias))
    return (each if ignored is None else each.masked_fill(ignored, 0)).sum() / len(scores)


class EagleNet(VideoModel[EagleNetSettings]):
    settings_type = EagleNetSettings
    scores_at_once = (1024, 64)
    scores_pairs = True

    def __init__(self, settings: EagleNetSettings, context: Context) -> None:
        super().__init__(settings, context)
        sizes = self.width, self.num_frames
        self.head = Head(*sizes, settings.graph, settings.graph_heads, settings.frame_positions)
        self.log_scale, self.bias = (nn.Parameter(torch.tensor(x)) for x in (4.77, -12.93))
        self.energy = None
        if settings.energy != "none":
            self.energy = Energy(*sizes, settings.energy, settings.energy_pooling)
        # Outside training all pairs share one draw, so that no score depends on chance or order.
        self.fixed_noise = nn.Buffer(self._draw((), self.bias.device))

    def _draw(self, pairs: tuple[int, ...], device: torch.device) -> Tensor:
        """The first candidate is the text itself."""
        shape = (*pairs, 1 + self.settings.candidates, self.width)
        gaussian = self.settings.noise == "gaussian"
        noise = torch.randn(shape, device=device) if gaussian else uniform(shape, device)
        noise[..., 0, :] = 0
        return noise

    def _pairs(self, texts: Tensor, items: Tensors, scores_only: bool = False) -> Pairs:
        def noise(videos: slice, some: slice) -> Tensor:
            sizes = len(range(len(items["frames"]))[videos]), len(range(len(texts))[some])
            return self._draw(sizes, texts.device) if self.training else self.fixed_noise

        pairs: Pairs = self.head(texts, items["frames"], items["mask"], noise, scores_only)
        return pairs

    @torch.no_grad()
    def initialise(self, sample: Sample) -> None:
        """The paper's bias calls most of frozen CLIP's negatives matches, and the head would have
        to bend its features to undo that. A zero-shot start fits the bias instead."""
        if self.settings.start == "paper":
            return
        size = self.settings.batch_size
        items = {name: each[:size] for name, each in self.encode_items(sample.examples).items()}
        scores = self.score(self.encode_texts(sample.examples)[:size], items)
        biases = torch.linspace(-1, 0, 400, device=scores.device) * self.log_scale.exp()
        losses = [sigmoid_loss(scores, self.log_scale, bias) for bias in biases]
        self.bias.copy_(biases[torch.stack(losses).argmin()])

    def encode_items(self, batch: Batch) -> Tensors:
        frames, _, seen = self.frames(batch)
        return {"frames": frames, "mask": seen}

    def score(self, texts: Tensor, items: Tensors) -> Tensor:
        return self._pairs(texts, items, scores_only=True).scores.T

    def forward(self, batch: Batch, step: Step) -> Tensors:
        """Each process scores its own texts against all the videos."""
        chosen, texts = self.settings, self.encode_texts(batch)
        items = {name: step.gather(each) for name, each in self.encode_items(batch).items()}
        pairs = self._pairs(texts, items)
        support = support_texts(texts, pairs, step.gather(pairs.pooled.mean(1)[None]).mean(0))
        support_scores = (support * pairs.pooled).sum(-1)
        losses = {
            "match": self._match_loss(pairs.scores, step),
            "support": chosen.support_weight * self._match_loss(support_scores, step),
        }
        own = step.first_row + torch.arange(len(texts), device=texts.device)
        terms = {
            "energy": (chosen.energy_weight, texts),
            "support_energy": (chosen.support_energy_weight, support[own, own - step.first_row]),
        }
        for name, (weight, some) in terms.items():
            if self.energy and weight:
                fakes = self.energy.fakes(len(items["mask"]), chosen.langevin_steps, step.generator)
                given = step.gather(some), items["frames"], items["mask"], fakes, step.duplicates
                losses[name] = weight * self.energy.loss(*given)
        return losses

    def _match_loss(self, scores: Tensor, step: Step) -> Tensor:
        scores = step.gather(scores.T.contiguous())
        if self.settings.loss == "softmax":
            return contrastive_loss(self.settings.logit_scale * scores, step.duplicates)
        return sigmoid_loss(scores, self.log_scale, self.bias, step.duplicates)
