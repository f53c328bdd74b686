"""Any other open_clip architecture (ResNet, ConvNeXt, SigLIP, ...), run by open_clip itself."""

import json
import tempfile
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import open_clip
import torch
from torch import Tensor

from featcache.backbones.checkpoints import fetch
from featcache.backbones.clip import WHOLE_POOLED, TextForm, normaliser, resize_for
from featcache.backbones.compute import Compute
from featcache.backbones.layers import rows_of
from featcache.errors import InputError
from featcache.features.spec import Checkpoint
from featcache.features.values import Fields


def _lay_out(checkpoint: Checkpoint, folder: str) -> str:
    """Show open_clip exactly the files that the feature's key covers. Returns a model name."""
    weights, *others = fetch(checkpoint).values()
    suffix = ".safetensors" if weights.suffix == ".safetensors" else ".bin"
    Path(folder, f"open_clip_pytorch_model{suffix}").symlink_to(weights)
    for path in others:
        Path(folder, path.name).symlink_to(path)
    Path(folder, "open_clip_config.json").write_text(json.dumps(checkpoint.config))
    return f"local-dir:{folder}"


def _create(name: str, checkpoint: Checkpoint, compute: Compute) -> Any:
    try:
        model = open_clip.create_model(name, require_pretrained=True)
    except (RuntimeError, TypeError, ValueError, OSError) as error:
        raise InputError(f"open_clip cannot load {checkpoint.name}: {error}") from None
    return model.eval().requires_grad_(False).to(compute.device)


def _autocast(compute: Compute) -> torch.autocast:
    reduced = compute.dtype != torch.float32
    return torch.autocast(compute.device.type, compute.dtype if reduced else None, enabled=reduced)


class OpenClipImageTower:
    def __init__(self, checkpoint: Checkpoint, compute: Compute) -> None:
        with tempfile.TemporaryDirectory() as folder:
            self._model = _create(_lay_out(checkpoint, folder), checkpoint, compute)
        self._compute, self._normalise = compute, normaliser(checkpoint.config, compute.device)
        self.resize = resize_for(checkpoint.config, self._model.visual.image_size)

    def embed(self, pixels: Tensor) -> Tensor:
        return self._normalise(pixels).permute(0, 3, 1, 2)

    def blank(self) -> Tensor:
        return torch.zeros(1, 3, self.resize.height, self.resize.width, device=self._compute.device)

    def run(self, embedded: Tensor, block: int | None = None) -> list[Fields]:
        with _autocast(self._compute):
            return rows_of({"values": self._model.encode_image(embedded, normalize=False).float()})


class OpenClipTextTower:
    def __init__(self, checkpoint: Checkpoint, compute: Compute) -> None:
        text = checkpoint.config["model_cfg"]["text_cfg"]
        self._compute = compute
        length = text.get("context_length", 77)
        with tempfile.TemporaryDirectory() as folder:
            name = _lay_out(checkpoint, folder)
            self._model = _create(name, checkpoint, compute)
            if text.get("hf_tokenizer_name") and len(checkpoint.digests) == 1:
                options = {**text.get("tokenizer_kwargs", {}), "trust_remote_code": False}
                self._tokenizer = open_clip.tokenizer.HFTokenizer(
                    text["hf_tokenizer_name"], context_length=length, **options
                )
            else:
                self._tokenizer = open_clip.get_tokenizer(name)
        self.max_tokens = length - 2
        self._tokenizing = threading.Lock()  # a transformers tokenizer keeps its padding as state

    def count_tokens(self, text: str) -> int:
        with self._tokenizing:
            return len(self._tokenizer.encode(text, add_special_tokens=False))

    def encode(self, texts: Sequence[str], form: TextForm = WHOLE_POOLED) -> list[Fields]:
        assert form == WHOLE_POOLED
        with self._tokenizing:
            ids = self._tokenizer(list(texts)).to(self._compute.device)
        with _autocast(self._compute):
            return rows_of({"values": self._model.encode_text(ids, normalize=False).float()})
