"""The settings of SAVE, and of AVIGATE, which is SAVE without speech or alignment."""

from typing import Literal, Self

from pydantic import Field, model_validator

from featcache.features.spec import FeatureSpec
from featcache.methods.needs import Need
from featcache.methods.save.losses import Alignment
from featcache.methods.video import VideoSettings


class SaveSettings(VideoSettings):
    sound: bool = True
    speech: bool = True
    alignment: Alignment = "soft"
    alignment_scale: float = Field(5, gt=0)
    filtered_share: float = Field(0.2, ge=0, lt=1)
    merge: Literal["sum", "learned", "avigate"] = "sum"
    late_fusion: bool = False
    tied_text: bool = True
    layers: int = Field(4, ge=1)
    audio_queries: int = Field(12, ge=1)
    query_rate: float = Field(1e-2, ge=0)
    margin_slope: float = Field(0.2, ge=0)
    margin_cap: float = Field(0.1, ge=0)
    sharpness: float = Field(1, gt=0)

    @model_validator(mode="after")
    def _check_speech(self) -> Self:
        if not self.tied_text and not self.text_blocks:
            raise ValueError("tied_text=false goes with text_blocks, as frozen towers are equal")
        return self

    @property
    def aligns(self) -> bool:
        return self.sound and self.alignment != "none"

    def needs(self, training: bool) -> dict[str, Need]:
        needs = super().needs(training)
        if self.sound:
            needs["sound"] = Need(("ast",), switch="sound=false")
        if self.speech:
            needs["speech"] = Need(
                ("clip_speech",), self._serves_speech, same_model_as="text", switch="speech=false"
            )
        for side in ("video", "audio") if training and self.aligns else ():
            if self.alignment != "hard":
                needs[f"align_{side}"] = Need(
                    (f"imagebind_{side}",),
                    same_model_as="align_video" if side == "audio" else None,
                    switch="alignment=none",
                )
        return needs

    def _serves_speech(self, spec: FeatureSpec) -> bool:
        """A tower reads one context, where the feature alone would read passage after passage."""
        fits = not self.text_blocks or bool(spec.settings.get("context_length"))
        return fits and self.can_tune_text(spec)


class AvigateSettings(SaveSettings):
    speech: bool = False
    alignment: Alignment = "none"
    merge: Literal["sum", "learned", "avigate"] = "avigate"
