"""The weights that SAVE's new layers start from. Call these without gradients."""

from collections.abc import Iterable, Iterator

import torch
from torch import Tensor, nn

from featcache.methods.model import masked_mean, unit
from featcache.methods.save.fusion import GatedBlock, Resampler

_SPEECH_GAIN = 3  # so that a gate opens far enough within a small dataset's hundred steps


def as_released(parts: Iterable[nn.Module]) -> None:
    for part in parts:
        for layer in part.modules():
            if isinstance(layer, nn.Linear):
                layer.weight.normal_(std=0.02)
                if layer.bias is not None:
                    layer.bias.zero_()
        if isinstance(part, Resampler):
            part.project.weight.normal_(std=part.project.in_features**-0.5)


def close_gates(model: nn.Module) -> None:
    for block in _gated(model):
        block.attention_gate.c_proj.weight.zero_()
        block.mlp_gate.c_proj.weight.zero_()


def pass_speech(fusion: nn.Module, tokens: Tensor, heard: Tensor, captions: Tensor) -> None:
    """Have the attention pass on how a transcript differs from the usual one. That is in the
    captions' space already, so only the gate has to learn."""
    usual = masked_mean(masked_mean(tokens, heard), heard.any(1))
    telling = _telling_directions(unit(captions))
    for block in _gated(fusion):
        to_query, _, to_value = block.cross.in_proj_weight.chunk(3)
        to_query.zero_()
        nn.init.eye_(to_value)
        block.cross.in_proj_bias.chunk(3)[2].copy_(-usual)
        block.cross.out_proj.weight.copy_(_SPEECH_GAIN * telling)


def _gated(model: nn.Module) -> Iterator[GatedBlock]:
    return (each for each in model.modules() if isinstance(each, GatedBlock))


def _telling_directions(captions: Tensor) -> Tensor:
    """A map that removes what all captions share, which would lift a video for every query, and
    damps the few directions in which they vary most."""
    shared, eye = unit(captions.mean(0)), torch.eye(captions.shape[1], device=captions.device)
    without, spread = eye - shared.outer(shared), captions.T.cov()
    usual = 5 * spread.diagonal().mean().clamp(min=1e-12)
    telling: Tensor = without @ torch.linalg.inv(spread / usual + eye) @ without
    return telling
