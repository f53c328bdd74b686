"""SAVE (Zhao et al., CVPR 2026) and AVIGATE (Jeong et al., CVPR 2025).

Sound and speech are each fused into the frames through gates, so a video's tokens do not depend
on the query, and a gallery is scored with one matrix product.
"""

import torch
from torch import Tensor, nn

from featcache.features.batches import Batch
from featcache.methods.model import (
    Context,
    Sample,
    Step,
    Tensors,
    contrastive_loss,
    in_float32,
    masked_mean,
    unit,
)
from featcache.methods.save import start
from featcache.methods.save.fusion import Fusion, Resampler
from featcache.methods.save.losses import alignment_loss, global_and_local, margins, pooled
from featcache.methods.save.settings import AvigateSettings, SaveSettings
from featcache.methods.video import VideoModel


def _present(mask: Tensor) -> Tensor:
    return mask if mask.ndim == 1 else mask.any(1)


class Save(VideoModel[SaveSettings]):
    settings_type = SaveSettings

    def __init__(self, settings: SaveSettings, context: Context) -> None:
        super().__init__(settings, context)
        sizes = self.width, self.heads
        self.positions = nn.Parameter(torch.zeros(self.num_frames, self.width))
        self.fusions = nn.ModuleDict()
        if settings.sound:
            self.fusions["sound"] = Fusion(*sizes, settings.layers)
            self.resampler = Resampler(
                context.shapes["sound"][-1], *sizes, settings.audio_queries, settings.layers
            )
            self.silence = self.constant("sound", "absent_values")
        if settings.speech:
            spec = context.data["speech"].spec
            if not settings.tied_text:
                self.clip["speech"] = self.text_top(spec)
            self._padded = bool(spec.settings.get("padded"))
            field = self.arrays().get("speech", ("speech", "values"))[1]
            self.no_words = self.constant("speech", f"absent_{field}")
            if settings.late_fusion:
                self.usual_transcript = nn.Parameter(torch.zeros(self.width))
            else:
                self.fusions["speech"] = Fusion(*sizes, settings.layers)
        own, fused = (0.95, 0.05) if settings.merge == "avigate" else (1.0, 1.0)
        shares = torch.tensor([own, *(fused / len(self.fusions) for _ in self.fusions)])
        self.shares = nn.Parameter(shares) if settings.merge == "learned" else nn.Buffer(shares)

    def tower_roles(self) -> list[str]:
        return ["text", "speech"] if self.settings.speech else ["text"]

    def arrays(self) -> dict[str, tuple[str, str]]:
        padded = self.settings.speech and self._padded
        return super().arrays() | ({"speech_ids": ("speech", "token_ids")} if padded else {})

    def rate_of(self, name: str) -> float:
        return self.settings.query_rate if name == "resampler.queries" else super().rate_of(name)

    @torch.no_grad()
    def initialise(self, sample: Sample) -> None:
        parts = [each for each in self.modules() if isinstance(each, Fusion | Resampler)]
        start.as_released(parts)
        self.start_from_clip(self.positions, *(part.blocks for part in parts))
        if self.settings.speech and self.settings.late_fusion:
            vectors, spoken = self._transcripts(sample.examples)
            self.usual_transcript.copy_(masked_mean(vectors, spoken))
        if self.settings.start == "zero-shot":
            start.close_gates(self)
            if "speech" in self.fusions:
                captions = self.encode_texts(sample.texts())
                start.pass_speech(self.fusions["speech"], *self._speech(sample.examples), captions)

    def _sound(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """A few tokens for each video, and which of them count."""
        values, mask = batch["sound"], batch["sound_mask"]
        present = _present(mask)
        rows = present if self.masked else torch.ones_like(present)
        out = self.positions.new_zeros(len(values), *self.resampler.queries.shape)
        if rows.any():
            device = values.device.type
            reduced = torch.is_autocast_enabled(device)
            dtype = torch.get_autocast_dtype(device) if reduced else torch.float32
            tokens = (values if rows.all() else values[rows]).to(dtype)
            if self.silence is not None:
                tokens[~present] = self.silence.to(dtype)
            tokens = tokens.view(len(tokens), -1, tokens.shape[-1])
            windows = None if mask.ndim == 1 else mask[rows]
            if windows is not None:
                windows = windows.repeat_interleave(tokens.shape[1] // mask.shape[1], 1)
            out = out.index_put((rows,), self.resampler(tokens, windows).float())
        return out, rows[:, None].expand(out.shape[:2])

    def _words(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """Each transcript's tokens in CLIP's space, and which of them are not padding."""
        x, real = batch["speech"], batch["speech_mask"]
        if real.ndim == 1:
            x = x.view(len(x), -1, x.shape[-1]) if x.numel() else x.view(len(x), 0, self.width)
            real = real[:, None].expand(x.shape[:2])
        spoken = real.any(1)
        if not spoken.any():
            blank = self.positions.new_zeros(1, self.width) if self.masked else self.no_words
            assert blank is not None
            x, real = (
                blank.repeat(len(x), *[1] * blank.ndim),
                spoken[:, None].expand(-1, len(blank)),
            )
            if self.masked:
                return x, real
        elif self._padded:  # the end mark has the highest id
            ends = batch["speech_ids"].argmax(1, keepdim=True)
            real = real & (torch.arange(x.shape[1], device=x.device) <= ends)
        if self.no_words is not None:
            x = x.to(self.no_words.dtype, copy=True)
            x[~spoken] = self.no_words
        else:
            x, real = (each[:, : int(real.sum(1).max())] for each in (x, real))
        if "text" in self.clip:
            x = self.clip["text" if self.settings.tied_text else "speech"](x)
        return x.float(), real

    def _speech(self, batch: Batch) -> tuple[Tensor, Tensor]:
        tokens, real = self._words(batch)
        return tokens, real if self.masked else torch.ones_like(real)

    def _transcripts(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """The unit state of each end mark, and whether there is one."""
        tokens, real = self._words(batch)
        return unit(tokens[torch.arange(len(tokens)), real.sum(1) - 1]), real.any(1)

    def _encode(self, batch: Batch) -> tuple[Tensors, Tensors]:
        """What is scored, and the unit vectors that only the losses read."""
        frames, real, seen = self.frames(batch)
        frames = frames + self.positions
        read = {"sound": self._sound, "speech": self._speech}
        heard = {name: read[name](batch) for name in self.fusions}
        fused = [frames, *(self.fusions[name](frames, seen, *heard[name]) for name in heard)]
        items = {"tokens": (torch.stack(fused, -1) * self.shares).sum(-1), "mask": real}
        if self.settings.speech and self.settings.late_fusion:
            vectors, spoken = self._transcripts(batch)
            items["transcripts"] = torch.where(spoken[:, None], vectors, self.usual_transcript)
        others = {"pictures": pooled(frames, real), "seen": pooled(frames, seen)}
        return items, others | ({"sound": pooled(*heard["sound"])} if "sound" in heard else {})

    def encode_items(self, batch: Batch) -> Tensors:
        return self._encode(batch)[0]

    def score(self, texts: Tensor, items: Tensors) -> Tensor:
        scale, sharpness = self.settings.logit_scale, self.settings.sharpness
        with in_float32(texts):
            whole, local = global_and_local(texts, items["tokens"], items["mask"], scale, sharpness)
            score = (whole + local) / (2 * scale)
            if "transcripts" in items:
                return (score + unit(texts) @ items["transcripts"].T) / 2
            return score

    def forward(self, batch: Batch, step: Step) -> Tensors:
        chosen, texts = self.settings, step.gather(self.encode_texts(batch))
        items, others = (
            {n: step.gather(x) for n, x in part.items()} for part in self._encode(batch)
        )
        with in_float32(texts):
            margin = margins(texts, others["pictures"], chosen.margin_slope, chosen.margin_cap)
            logits = chosen.logit_scale * (self.score(texts, items) + margin)
            losses = {"margin": contrastive_loss(logits, step.duplicates)}
            if chosen.aligns:
                losses["alignment"] = self._alignment(batch, others, step)
        return losses

    def _alignment(self, batch: Batch, vectors: Tensors, step: Step) -> Tensor:
        has_sound = _present(batch["sound_mask"])
        teacher = student = vectors["seen"] @ vectors["sound"].T
        if "align_video" in batch:
            has_sound = has_sound & batch["align_video_mask"] & batch["align_audio_mask"]
            video, audio = (step.gather(unit(batch[f"align_{s}"])) for s in ("video", "audio"))
            teacher = video @ audio.T
        chosen = self.settings
        options = chosen.alignment_scale, chosen.alignment, chosen.filtered_share
        return alignment_loss(student, teacher, step.gather(has_sound), *options)


class Avigate(Save):
    settings_type = AvigateSettings
