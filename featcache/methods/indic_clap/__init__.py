"""Indic-CLAP (Agrawal and Chetupalli): a multilingual student learns to place translated captions
where a frozen English model places the originals, or their media."""

import itertools
import math
from pathlib import Path

import torch
from torch import Tensor

from featcache.errors import InputError
from featcache.features.batches import Batch
from featcache.methods.indic_clap.settings import IndicClapSettings
from featcache.methods.model import (
    Context,
    Model,
    Sample,
    Step,
    Tensors,
    adamw,
    contrastive_loss,
    in_float32,
    masked_mean,
    unit,
)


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
            student, text, media = map(step.gather, (student, text, media))
            return distillation_losses(student, text, media, self.settings, step.duplicates)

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
