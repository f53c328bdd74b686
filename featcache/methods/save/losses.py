"""SAVE's score, its adaptive margin, and the alignment of sound with pictures."""

from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor

from featcache.methods.model import contrastive_loss, masked_mean, unit

Alignment = Literal["soft", "hard", "filtered", "mse", "huber", "none"]

_HARD_SCALE = 1 / 0.07


def pooled(tokens: Tensor, mask: Tensor) -> Tensor:
    return unit(masked_mean(unit(tokens), mask))


def global_and_local(
    texts: Tensor, tokens: Tensor, mask: Tensor, scale: float, sharpness: float
) -> tuple[Tensor, Tensor]:
    """(texts, videos) each, times `scale`: against the mean frame, and a soft maximum of frames."""
    texts = unit(texts) * scale
    each = (texts * sharpness) @ unit(tokens).transpose(0, 1).mT  # (frames, texts, videos)
    local = each.masked_fill_(~mask.T[:, None], -torch.inf).logsumexp(0) / sharpness
    return texts @ pooled(tokens, mask).T, local


@torch.no_grad()
def margins(texts: Tensor, videos: Tensor, slope: float, cap: float) -> Tensor:
    """Pairs that are unlike in both text and picture must lie further apart."""
    likeness = (unit(texts) @ unit(texts).T + videos @ videos.T) / 2
    return (slope * (1 - likeness)).clamp(max=cap).fill_diagonal_(0)


def row_distance(
    student: Tensor, teacher: Tensor, scale: float, kind: Alignment = "soft"
) -> Tensor:
    ours, theirs = ((scale * each).softmax(1) for each in (student, teacher))
    if kind == "soft":  # one minus Pearson's correlation
        ours, theirs = (each - each.mean(1, keepdim=True) for each in (ours, theirs))
        return 1 - F.cosine_similarity(ours, theirs).mean()
    return (F.mse_loss if kind == "mse" else F.huber_loss)(ours, theirs, reduction="sum") / len(
        ours
    )


def alignment_loss(
    student: Tensor,
    teacher: Tensor,
    has_sound: Tensor,
    scale: float,
    kind: Alignment = "soft",
    filtered_share: float = 0.0,
) -> Tensor:
    """Both are cosines (videos, sound tracks). Videos without sound take no part."""
    kept = has_sound.nonzero()[:, 0]
    if kind == "filtered":
        kept = kept[teacher.diagonal()[kept].argsort()[int(filtered_share * len(kept)) :]]
    if len(kept) < 2:
        return 0 * student.sum()
    student, teacher = (each[kept][:, kept] for each in (student, teacher))
    if kind in ("hard", "filtered"):
        return contrastive_loss(_HARD_SCALE * student)
    return row_distance(student, teacher, scale, kind) + row_distance(
        student.T, teacher.T, scale, kind
    )
