"""What the training loop and the evaluation ask of every method."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, ClassVar, Generic, Literal, NamedTuple, Self, TypeVar

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor, nn

from featcache.backbones.checkpoints import Resolver
from featcache.features.batches import Batch
from featcache.features.columns import Column
from featcache.features.snapshot import Snapshot
from featcache.features.spec import Checkpoint
from featcache.methods.needs import MethodSettings

Tensors = dict[str, Tensor]
# The validation figure that picks the best epoch: recall at 1 from text, its mean over both
# directions, or the loss.
Watched = Literal["t2v", "both", "loss"]


class TrainSettings(MethodSettings):
    epochs: int = Field(5, ge=1)
    max_steps: int | None = Field(None, ge=1)  # the schedule is fitted to it
    batch_size: int = Field(128, ge=2)  # over all processes
    accumulate: int = Field(1, ge=1)  # batches a step
    rate: float = Field(1e-4, ge=0)
    weight_decay: float = Field(0.2, ge=0)
    patience: int | None = Field(None, ge=1)  # epochs without a better validation figure
    validation_share: float = Field(0.15, gt=0, le=0.5)
    mask_duplicates: bool = True
    mixed_precision: bool = True
    seed: int = Field(0, ge=0)

    @property
    def watched(self) -> Watched:
        return "t2v"

    @property
    def text_roles(self) -> tuple[str, ...]:
        """Each caption makes one example under each of these."""
        return ("text",)

    def parts(self) -> dict[str, Self]:
        """If it stands for several models, the settings of each by name."""
        return {}

    def pretrained(self, resolver: Resolver) -> Checkpoint | None:
        """Weights to start from that no feature names."""
        return None


class Context(NamedTuple):
    """What a model is built from, besides its settings."""

    data: Snapshot  # with features named by their roles
    shapes: Mapping[str, tuple[int, ...]]  # by role, the largest value in the training data
    pretrained: Checkpoint | None


class Sample(NamedTuple):
    """Of the training data, for a model to start from."""

    examples: Batch  # of some different items
    texts: Callable[[], Batch]  # of many more examples
    written: Callable[[str], Iterable[str]]  # all the texts of a role


class Step(NamedTuple):
    """A batch is split over the processes, each of which computes the whole batch's loss."""

    first_row: int  # of this process
    gather: Callable[[Tensor], Tensor]  # every process's rows, with gradients
    duplicates: Tensor  # (batch, batch): pairs off the diagonal that are no true negatives
    generator: torch.Generator  # the same in every process


S = TypeVar("S", bound=TrainSettings)


class Model(nn.Module, ABC, Generic[S]):
    """The text of each example is in the batch under "text", or under its text role's name."""

    settings_type: type[S]
    scores_at_once: ClassVar[tuple[int, int]] = (2048, 512)  # texts and items
    scores_pairs: ClassVar[bool] = False  # its network runs for each pair, so it has no gallery

    def __init__(self, settings: S, context: Context) -> None:
        super().__init__()
        self.settings = settings

    def arrays(self) -> dict[str, tuple[str, str]]:
        """What a batch holds besides each role's values: a role and a field, by name."""
        return {}

    def columns(self, data: Snapshot) -> dict[str, Column]:
        arrays = {role: (role, "values") for role in data} | self.arrays()
        return {name: Column(data[role], field) for name, (role, field) in arrays.items()}

    def prepare(self, batch: Batch) -> Batch:
        """Work on a batch that needs no weights, done ahead of the step."""
        return batch

    def initialise(self, sample: Sample) -> None:
        """Before the first step."""

    @abstractmethod
    def encode_texts(self, batch: Batch) -> Tensor: ...

    @abstractmethod
    def encode_items(self, batch: Batch) -> Tensors: ...

    def score(self, texts: Tensor, items: Tensors) -> Tensor:
        """(texts, items), on the scale of a cosine. No score depends on another text or item."""
        with in_float32(texts):
            return unit(texts) @ unit(items["vectors"]).T

    @abstractmethod
    def forward(self, batch: Batch, step: Step) -> Tensors:
        """The terms of the loss over the whole batch, weighted, by name."""

    @abstractmethod
    def optimiser(self) -> torch.optim.Optimizer: ...

    @abstractmethod
    def rate_factor(self, step: int, steps: int) -> float: ...

    def learned_state(self) -> Tensors:
        """All but the frozen pretrained weights, which are loaded again by their digest."""
        frozen = {name for name, each in self.named_parameters() if not each.requires_grad}
        return {name: each for name, each in self.state_dict().items() if name not in frozen}

    def restore(self, state: Tensors) -> None:
        self.load_state_dict({n: state[n] for n in self.learned_state()}, strict=False)

    def export(self, folder: Path) -> None:
        """Write the model in a form that other tools load, if there is one."""

    def notes(self) -> list[str]:
        """What `initialise` found that a user should know."""
        return []


def unit(x: Tensor) -> Tensor:
    return F.normalize(x if x.dtype == torch.float64 else x.float(), dim=-1)


def in_float32(like: Tensor) -> torch.autocast:
    """Scores are multiplied by about 100, which bfloat16 is too coarse for."""
    return torch.autocast(like.device.type, enabled=False)


def masked_mean(x: Tensor, mask: Tensor) -> Tensor:
    """Over the second last axis; zero where the mask leaves nothing."""
    return (x * mask[..., None]).sum(-2) / mask.sum(-1, keepdim=True).clamp(min=1)


def contrastive_loss(logits: Tensor, ignored: Tensor | None = None) -> Tensor:
    """The mean cross-entropy of rows and of columns, with the matches on the diagonal."""
    logits = logits if ignored is None else logits.masked_fill(ignored, -math.inf)
    targets = torch.arange(len(logits), device=logits.device)
    return (F.cross_entropy(logits, targets) + F.cross_entropy(logits.T, targets)) / 2


def adamw(
    model: nn.Module, rate_of: Callable[[str], float], decay: float, **options: Any
) -> torch.optim.AdamW:
    """Everything decays but biases."""
    groups: dict[tuple[float, bool], list[Tensor]] = {}
    for name, parameter in model.named_parameters():
        if parameter.requires_grad:
            groups.setdefault((rate_of(name), name.endswith("bias")), []).append(parameter)
    return torch.optim.AdamW(
        [
            {"params": members, "lr": rate, "weight_decay": 0 if is_bias else decay}
            for (rate, is_bias), members in groups.items()
        ],
        fused=True,
        **options,
    )
