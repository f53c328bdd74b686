"""Whisper's network: log-mel input, the encoder, and a decoder that takes one token at a time."""

import json
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from tokenizers.decoders import ByteLevel
from torch import Tensor

from featcache.backbones.blocks import Block, attend, split_heads
from featcache.backbones.checkpoints import fetch
from featcache.backbones.compute import Compute
from featcache.backbones.filterbanks import MelPower
from featcache.backbones.layers import Linear, Mlp, Norm, constant
from featcache.backbones.speech_windows import SAMPLE_RATE, WINDOW_SAMPLES
from featcache.backbones.weights import Weights
from featcache.features.spec import Checkpoint
from featcache.features.values import Array

_FFT, _HOP = 400, 160


def _projection(attention: Weights, parts: str, compute: Compute) -> Linear:
    """Some of q, k and v as one product. Whisper's keys have no bias."""
    weights = [attention[f"{part}_proj.weight"] for part in parts]
    zeros = torch.zeros_like(attention["q_proj.bias"])
    biases = [zeros if part == "k" else attention[f"{part}_proj.bias"] for part in parts]
    return Linear(torch.cat(weights), torch.cat(biases), compute)


def _block(layer: Weights, heads: int, compute: Compute) -> Block:
    return Block(
        heads,
        Norm(layer.under("self_attn_layer_norm"), compute),
        _projection(layer.under("self_attn"), "qkv", compute),
        Linear.of(layer.under("self_attn.out_proj"), compute),
        Norm(layer.under("final_layer_norm"), compute),
        Mlp(layer.under("fc1"), layer.under("fc2"), compute),
    )


class Encoder:
    def __init__(self, weights: Weights, config: dict[str, Any], compute: Compute) -> None:
        bins = config["num_mel_bins"]
        self._mel = MelPower(SAMPLE_RATE, _FFT, _HOP, bins, (0, SAMPLE_RATE / 2), compute)
        # As matrix products, because cuDNN would round a convolution to TF32.
        self._convolutions = [
            Linear(conv["weight"].flatten(1), conv["bias"], compute.in_float32, "gelu")
            for conv in (weights.under("conv1"), weights.under("conv2"))
        ]
        self._positions = constant(weights["embed_positions.weight"], compute)
        self._blocks = [
            _block(weights.under(f"layers.{n}"), config["encoder_attention_heads"], compute)
            for n in range(config["encoder_layers"])
        ]
        self._last_norm = Norm(weights.under("layer_norm"), compute)

    def log_mel(self, samples: Tensor) -> Tensor:
        """(batch, samples) to (batch, frames, bins)."""
        mel = self._mel(samples)[:, :-1]
        return (torch.maximum(mel, mel.amax((1, 2), keepdim=True) - 8) + 4) / 4

    def __call__(self, samples: Tensor) -> Tensor:
        x = self.log_mel(samples)
        for stride, convolution in enumerate(self._convolutions, 1):
            x = convolution(F.pad(x, (0, 0, 1, 1)).unfold(1, 3, stride).flatten(2))
        x += self._positions[: x.shape[1]]
        for block in self._blocks:
            x = block(x)
        return self._last_norm(x)


class _CrossAttention:
    def __init__(self, layer: Weights, compute: Compute) -> None:
        self.norm = Norm(layer.under("encoder_attn_layer_norm"), compute)
        self.query = _projection(layer.under("encoder_attn"), "q", compute)
        self.key_value = _projection(layer.under("encoder_attn"), "kv", compute)
        self.out = Linear.of(layer.under("encoder_attn.out_proj"), compute)


@dataclass
class Memory:
    """Keys and values, each (layers, 2, rows, heads, positions, head width)."""

    audio: Tensor
    text: Tensor
    length: int = 0

    def drop(self, row: int) -> None:
        """Forget a finished row. The last row takes its place."""
        last = self.audio.shape[2] - 1
        if row != last:
            self.audio[:, :, row] = self.audio[:, :, last]
            self.text[:, :, row, :, : self.length] = self.text[:, :, last, :, : self.length]
        self.audio, self.text = self.audio[:, :, :last], self.text[:, :, :last]


class Whisper:
    def __init__(self, checkpoint: Checkpoint, compute: Compute) -> None:
        paths = fetch(checkpoint).values()
        weights = Weights.load(path for path in paths if path.suffix != ".json")
        self.config, self.compute = checkpoint.config, compute
        self.max_tokens: int = self.config["max_target_positions"] // 2
        self.encoder = Encoder(weights.under("model.encoder"), self.config, compute)
        decoder, self._heads = (
            weights.under("model.decoder"),
            self.config["decoder_attention_heads"],
        )
        layers = [decoder.under(f"layers.{n}") for n in range(self.config["decoder_layers"])]
        self._layers = [
            (_block(w, self._heads, compute), _CrossAttention(w, compute)) for w in layers
        ]
        embeddings, head = decoder["embed_tokens.weight"], weights.get("proj_out.weight")
        self._embeddings = embeddings.to(compute.device, copy=compute.resident)
        self._positions = constant(decoder["embed_positions.weight"], compute)
        self._last_norm = Norm(decoder.under("layer_norm"), compute)
        head = (embeddings if head is None else head).float()
        # Softmax ignores what all logits share, and without it they are small and round better.
        self._logits = Linear(head - head.mean(0), None, compute)
        self.vocabulary_size = len(head)
        vocabulary = json.loads(next(p for p in paths if p.suffix == ".json").read_bytes())
        if isinstance(vocabulary.get("model"), dict):  # tokenizer.json, not vocab.json
            vocabulary = vocabulary["model"]["vocab"]
        self._pieces = {number: piece for piece, number in vocabulary.items()}

    def text(self, tokens: list[int]) -> str:
        return str(ByteLevel().decode([self._pieces[token] for token in tokens]))

    def listen(self, clips: list[Array], num_samples: int = WINDOW_SAMPLES) -> Memory:
        """Encode each clip once, for language detection, the no-speech score and decoding."""
        device, dtype = self.compute.device, self.compute.dtype
        on_cpu = device.type == "cpu"
        samples = torch.zeros(len(clips), num_samples, pin_memory=not on_cpu)
        for row, clip in enumerate(clips):
            samples.numpy()[row, : len(clip)] = clip
        samples = samples.to(device, non_blocking=True)
        shape = len(self._layers), 2, len(clips), self._heads
        width = self.config["d_model"] // self._heads
        audio = torch.empty(*shape, num_samples // (2 * _HOP), width, dtype=dtype, device=device)
        step = 1 if on_cpu else len(clips)  # one window already fills a CPU's cache
        for first in range(0, len(clips), step):
            states = self.encoder(samples[first : first + step]).to(dtype)
            for layer, (_, cross) in enumerate(self._layers):
                for part, x in enumerate(split_heads(cross.key_value(states), 2, self._heads)):
                    audio[layer, part, first : first + step] = x
        # oneDNN would compile a bfloat16 kernel for every new length.
        text_type = torch.float32 if on_cpu else dtype
        text = torch.empty(*shape, self.max_tokens + 4, width, dtype=text_type, device=device)
        return Memory(audio, text)

    def step(self, tokens: list[int], memory: Memory) -> Tensor:
        """Feed each row one token. Returns float32 logits for the next, (rows, vocabulary)."""
        at, memory.length = memory.length, memory.length + 1
        ids = torch.tensor(tokens, device=self.compute.device)
        x = (self._embeddings[ids] + self._positions[at])[:, None]
        for (block, cross), audio, text in zip(
            self._layers, memory.audio, memory.text, strict=True
        ):
            qkv = block.project(x).to(text.dtype)
            query, text[0, :, :, at : at + 1], text[1, :, :, at : at + 1] = split_heads(
                qkv, 3, self._heads
            )
            x += block.attention_out(
                attend(query, text[0, :, :, : at + 1], text[1, :, :, : at + 1])
            )
            (query,) = split_heads(cross.query(cross.norm(x)), 1, self._heads)
            x += cross.out(attend(query, audio[0], audio[1]))
            x += block.feed_forward(x)
        return self._logits(self._last_norm(x[:, 0])).float()
