"""The pictures and sound, from the demo's clips, that the steps of int8 products are fitted to."""

import wave
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from featcache.backbones.resize import Resize
from featcache.features.values import Array

_FOLDER = Path(__file__).with_name("sample_inputs")
_SIDE, _TOKENS = 224, 750


def sample_pictures(resize: Resize, tokens_each: int) -> Tensor:
    """uint8 (pictures, height, width, 3), from all five clips."""
    with Image.open(_FOLDER / "pictures.jpg") as strip:
        pictures = torch.from_numpy(np.array(strip)).view(-1, _SIDE, _SIDE, 3)
    return resize(pictures[:: 1 if len(pictures) * tokens_each <= _TOKENS else 3]).contiguous()


def sample_sound() -> Array:
    """Ten seconds at 16 kHz, as the (frames, 400) that a Kaldi filterbank takes."""
    with wave.open(str(_FOLDER / "sound.wav")) as file:
        samples = np.frombuffer(file.readframes(file.getnframes()), "<i2") / np.float32(2**15)
    return np.lib.stride_tricks.sliding_window_view(samples, 400)[::160]
