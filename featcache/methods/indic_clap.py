"""Indic-CLAP (Agrawal and Chetupalli): a multilingual student learns to place translated captions
where a frozen English model places the originals, or their media."""

import itertools
import math
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import torch
from pydantic import BeforeValidator, Field
from torch import Tensor

from featcache.backbones.checkpoints import Resolver
from featcache.backbones.pretrained import locate_text_model
from featcache.errors import InputError
from featcache.features.batches import Batch
from featcache.features.spec import Checkpoint, FeatureSpec
from featcache.methods.model import (
    Context,
    Model,
    Sample,
    Step,
    Tensors,
    TrainSettings,
    Watched,
    adamw,
    contrastive_loss,
    in_float32,
    masked_mean,
    unit,
)
from featcache.methods.needs import Need, shared_space

Loss = Literal["tt-mse", "at-mse", "at-nce", "hybrid", "tt-hybrid"]  # the last is ours


def _codes(value: Any) -> Any:
    return (
        tuple(dict.fromkeys(value.replace(",", " ").split())) if isinstance(value, str) else value
    )


def _language(spec: FeatureSpec) -> str | None:
    return spec.settings.get("language") if spec.teacher == "translate" else None


class IndicClapSettings(TrainSettings):
    student: str = Field("FacebookAI/xlm-roberta-base", min_length=1)
    student_layers: int | None = Field(None, ge=1)  # keep only its first layers
    train_encoder: bool = True  # else the projection alone
    dropout: bool = True
    max_tokens: int = Field(77, ge=3)
    languages: Annotated[tuple[str, ...], BeforeValidator(_codes)] = ()  # all that are cached
    joint: bool = True
    loss: Loss | None = None  # hybrid, or tt-mse if the dataset has no media
    nce_weight: float = Field(0.1, ge=0, le=1)
    temperature: float = Field(0.07, gt=0)
    epochs: int = Field(30, ge=1)
    batch_size: int = Field(256, ge=2)
    rate: float = Field(2e-5, gt=0)
    last_rate: float = Field(1e-7, ge=0)
    vocabulary_rate: float | None = Field(None, ge=0)  # by default `rate`
    warm_up_steps: int = Field(1000, ge=0)  # and at most a fifth of the run
    weight_decay: float = Field(0.01, ge=0)

    def fitted_to(self, specs: Iterable[FeatureSpec]) -> Self:
        specs = list(specs)
        has_media = "media" in self.features or any(s.teacher in ("clap", "clip") for s in specs)
        loss = self.loss or ("hybrid" if has_media else "tt-mse")
        languages = self.languages or tuple(dict.fromkeys(filter(None, map(_language, specs))))
        patience = self.patience or (8 if loss in ("at-nce", "hybrid") else 5)
        return self.model_copy(update={"loss": loss, "languages": languages, "patience": patience})

    @property
    def watched(self) -> Watched:
        return "both" if self.loss in ("at-nce", "hybrid") else "loss"

    @property
    def text_roles(self) -> tuple[str, ...]:
        return self.languages

    def needs(self, training: bool) -> dict[str, Need]:
        needs = shared_space("clap", "clip", media_optional=not training)
        if training and self.loss in ("tt-mse", "tt-hybrid"):
            del needs["media"]
        if not self.languages:
            return needs | {"translations": Need(("translate",))}
        return needs | {code: self._translations(code, training) for code in self.languages}

    def _translations(self, code: str, training: bool) -> Need:
        return Need(
            ("translate",),
            lambda spec: spec.kind == "text" and _language(spec) in (code, None),
            (f"translate.languages={','.join(self.languages)}",),
            optional=not training,
            interchangeable=True,
        )

    def parts(self) -> dict[str, Self]:
        alone = () if self.joint else self.languages
        return {c: self.model_copy(update={"languages": (c,), "joint": True}) for c in alone}

    def pretrained(self, resolver: Resolver) -> Checkpoint:
        return resolver.resolve("student", self.student, locate_text_model)


def distillation_losses(
    student: Tensor,
    text: Tensor,
    media: Tensor,
    settings: IndicClapSettings,
    duplicates: Tensor | None = None,
) -> Tensors:
    """All of unit length. A squared distance is summed over the dimensions."""
    if settings.loss in ("tt-mse", "at-mse"):
        target = text if settings.loss == "tt-mse" else media
        return {settings.loss: (target - student).square().sum(1).mean()}
    rivals = text if settings.loss == "tt-hybrid" else media
    nce = contrastive_loss(rivals @ student.T / settings.temperature, duplicates)
    if settings.loss == "at-nce":
        return {"nce": nce}
    cosine = 1 - (text * student).sum(1).mean()
    return {"cosine": (1 - settings.nce_weight) * cosine, "nce": settings.nce_weight * nce}


class IndicClap(Model[IndicClapSettings]):
    settings_type = IndicClapSettings

    def __init__(self, settings: IndicClapSettings, context: Context) -> None:
        from featcache.backbones.student import TextEncoder

        super().__init__(settings, context)
        assert context.pretrained is not None
        width = context.shapes["text"][-1]
        if context.shapes.get("media", (width,))[-1] != width:
            raise InputError("The captions' and the media's vectors differ in length.")
        self.student = TextEncoder(
            context.pretrained,
            width,
            settings.max_tokens,
            settings.student_layers,
            settings.dropout,
        )
        if not settings.train_encoder:
            self.student.network.requires_grad_(False)
        self._notes: list[str] = []

    def initialise(self, sample: Sample) -> None:
        used: set[int] = set()
        for code in self.settings.languages:
            remaining, cut = iter(sample.written(code)), 0
            while some := list(itertools.islice(remaining, 4096)):
                ids = self.student.token_ids(some, cut=False)
                cut += sum(len(each) > self.settings.max_tokens for each in ids)
                used.update(*ids)
            if cut:
                self._notes.append(f"{cut:,} texts in {code} were cut at max_tokens.")
        if self.settings.train_encoder:
            self.student.vocabulary.open_rows(torch.tensor(sorted(used)))

    def notes(self) -> list[str]:
        return self._notes

    def restore(self, state: Tensors) -> None:
        if self.settings.train_encoder:
            ids = next(each for name, each in state.items() if name.endswith(".ids"))
            if not torch.equal(ids.cpu(), self.student.vocabulary.ids.cpu()):
                self.student.vocabulary.open_rows(ids)
        super().restore(state)

    def prepare(self, batch: Batch) -> Batch:
        return (
            batch | {"tokens": self.student.tokenize(batch["written"])}
            if "written" in batch
            else batch
        )

    def encode_texts(self, batch: Batch) -> Tensor:
        vectors: Tensor = self.student(batch["tokens"])
        return vectors

    def encode_items(self, batch: Batch) -> Tensors:
        values, mask = unit(batch["media"]), batch["media_mask"]
        if values.ndim == 3:  # frames or windows
            values = masked_mean(values, mask.view(len(mask), -1).expand(values.shape[:2]))
        return {"vectors": unit(values)}

    def forward(self, batch: Batch, step: Step) -> Tensors:
        student, text = unit(self.encode_texts(batch)), unit(batch["text"])
        media = self.encode_items(batch)["vectors"] if "media" in batch else text
        with in_float32(student):
            gathered = map(step.gather, (student, text, media))
            return distillation_losses(*gathered, self.settings, step.duplicates)

    def optimiser(self) -> torch.optim.Optimizer:
        chosen = self.settings
        for_rows = chosen.rate if chosen.vocabulary_rate is None else chosen.vocabulary_rate
        return adamw(
            self,
            lambda name: for_rows if name.endswith(".rows") else chosen.rate,
            chosen.weight_decay,
        )

    def rate_factor(self, step: int, steps: int) -> float:
        warm_up = min(self.settings.warm_up_steps, steps // 5)
        if step < warm_up:
            return (step + 1) / warm_up
        floor = self.settings.last_rate / self.settings.rate
        return (
            floor + (1 - floor) * (1 + math.cos(math.pi * (step - warm_up) / (steps - warm_up))) / 2
        )

    def export(self, folder: Path) -> None:
        self.student.save_for_sentence_transformers(folder)
