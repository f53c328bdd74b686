"""Indic-CLAP's settings, and the features that they call for."""

from collections.abc import Iterable
from typing import Literal, Self

from pydantic import Field

from featcache.backbones.checkpoints import Resolver
from featcache.backbones.pretrained import locate_text_model
from featcache.features.spec import Checkpoint, FeatureSpec
from featcache.languages import Languages
from featcache.methods.model import TrainSettings, Watched
from featcache.methods.needs import Need, shared_space

Loss = Literal["tt-mse", "at-mse", "at-nce", "hybrid", "tt-hybrid"]  # the last is ours


def _language(spec: FeatureSpec) -> str | None:
    return spec.settings.get("language") if spec.teacher == "translate" else None


class IndicClapSettings(TrainSettings):
    student: str = Field("FacebookAI/xlm-roberta-base", min_length=1)
    student_layers: int | None = Field(None, ge=1)  # keep only its first layers
    train_encoder: bool = True  # else the projection alone
    dropout: bool = True
    max_tokens: int = Field(77, ge=3)
    languages: Languages = ()  # all that are cached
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
