"""Log-mel filterbanks, computed for whole batches on the device."""

import warnings
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor
from transformers.audio_utils import mel_filter_bank

from featcache.backbones.compute import Compute
from featcache.backbones.layers import constant
from featcache.features.values import Array

_KALDI_FRAME, _KALDI_FFT, _PRE_EMPHASIS = 400, 512, 0.97


@cache
def _bank(*arguments: Any, **options: Any) -> Tensor:
    with warnings.catch_warnings(action="ignore"):  # of an empty filter, which the models expect
        return torch.from_numpy(mel_filter_bank(*arguments, **options))


def _power(spectrum: Tensor) -> Tensor:
    return spectrum.real.square().addcmul_(spectrum.imag, spectrum.imag)


class KaldiFilterbank:
    """Kaldi's, at 16 kHz with a Hann window and no dither, as AST and ImageBind were trained on."""

    def __init__(self, bins: int, length: int, mean: float, scale: float, compute: Compute) -> None:
        bank = _bank(_KALDI_FFT // 2 + 1, bins, 20, 8000, 16000, None, "kaldi", True)
        self._bank, self._length, self._mean, self._scale = (
            constant(bank, compute),
            length,
            mean,
            scale,
        )
        self._hann = torch.hann_window(_KALDI_FRAME, periodic=False, device=compute.device)

    def __call__(self, clips: Sequence[Array]) -> Tensor:
        """From each clip's (frames, 400) samples to (clips, bins, length), padded with zeros
        before it is normalised."""
        clips = [frames[: self._length] for frames in clips]
        x = torch.from_numpy(np.concatenate(clips)).to(self._bank.device)
        x = x - x.mean(1, keepdim=True)
        x = x - _PRE_EMPHASIS * torch.cat([x[:, :1], x[:, :-1]], 1)
        power = _power(torch.fft.rfft(x * self._hann, _KALDI_FFT))
        mel = (power @ self._bank).clamp_(min=torch.finfo(torch.float32).eps).log_()
        padded = mel.new_zeros(len(clips), self._length, mel.shape[1])
        for row, rows in zip(padded, mel.split([len(frames) for frames in clips]), strict=True):
            row[: len(rows)] = rows
        return padded.sub_(self._mean).div_(self._scale).mT


class MelPower:
    """Centred Hann frames: (batch, samples) to (batch, frames, bins), in bels."""

    def __init__(
        self,
        sample_rate: int,
        fft: int,
        hop: int,
        bins: int,
        hertz: tuple[float, float],
        compute: Compute,
        htk: bool = False,
    ) -> None:
        scale = (None, "htk") if htk else ("slaney", "slaney")
        self._bank = constant(_bank(fft // 2 + 1, bins, *hertz, sample_rate, *scale), compute)
        self._hann, self._hop = torch.hann_window(fft, device=compute.device), hop

    def __call__(self, samples: Tensor) -> Tensor:
        fft = len(self._hann)
        spectrum = torch.stft(samples, fft, self._hop, window=self._hann, return_complex=True)
        return (_power(spectrum.mT) @ self._bank).clamp_(min=1e-10).log10_()
