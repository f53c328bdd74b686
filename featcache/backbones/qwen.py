"""A video-language model that watches a video once and then answers any prompts about it."""

import weakref
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from tokenizers import Tokenizer
from torch import Tensor

from featcache.backbones.checkpoints import fetch
from featcache.backbones.compute import Compute
from featcache.backbones.qwen_cache import Cache
from featcache.backbones.qwen_decoding import Decoding, choose
from featcache.backbones.qwen_text import Decoder
from featcache.backbones.qwen_vision import QwenSight, Sight
from featcache.backbones.weights import Weights
from featcache.errors import InputError
from featcache.features.spec import Checkpoint
from featcache.features.values import Array

# cuBLAS picks its order of summing by the number of rows, so a GPU's steps always have this many.
_GPU_ROWS = 64


class Video(NamedTuple):
    frames: Tensor  # uint8 (frames, height, width, 3), at the model's size
    token_ids: list[int]  # of the prompt, up to the end of the video
    digest: str  # of both


class Watched(NamedTuple):
    cache: Cache
    next_position: int


class Question(NamedTuple):
    about: Watched
    prompt: str
    seed: int


class Reply(NamedTuple):
    token_ids: list[int]  # with the end token, if it was reached
    states: Array  # float32 (tokens + 1, width): row k chose token k, and row k + 1 is at it


class VideoModel:
    """Holds no state between calls."""

    def __init__(self, checkpoint: Checkpoint, compute: Compute) -> None:
        self.config, self._compute = checkpoint.config, compute
        weights = Weights.of(checkpoint)
        self.decoder = Decoder(weights, self.config, compute)
        self.sight: Sight
        if self.config["family"] == "qwen3_vl":
            self.sight = QwenSight(weights, self.config, compute)
        else:
            from featcache.backbones.qwen_smolvlm import SmolSight

            self.sight = SmolSight(weights, self.config, compute)
        self.tokenizer = Tokenizer.from_file(str(fetch(checkpoint)["tokenizer.json"]))
        self.tokenizer.no_padding()
        self.tokenizer.no_truncation()
        self._placeholder = self.tokenizer.token_to_id(self.sight.placeholder)
        if self._placeholder is None:
            raise InputError(f"The tokenizer of {checkpoint.name} lacks {self.sight.placeholder}.")
        # This one knows no special tokens, so a user's text cannot end its turn or add a picture.
        self._plain = Tokenizer(self.tokenizer.model)
        self._plain.normalizer = self.tokenizer.normalizer
        self._plain.pre_tokenizer = self.tokenizer.pre_tokenizer
        self.fixed_rows = _GPU_ROWS if compute.device.type == "cuda" else None

    def video_ids(self, frames: Tensor, times_seconds: Sequence[float]) -> list[int]:
        text = self.config["chat"][0] + self.sight.layout(frames, times_seconds)
        return _ids(self.tokenizer, text)

    def prompt_ids(self, prompt: str) -> list[int]:
        """From the end of the video to the start of the reply."""
        ids = _ids(self._plain, self.sight.after_video + prompt)
        return ids + _ids(self.tokenizer, self.config["chat"][1])

    def watch(self, video: Video) -> Watched:
        x = self.decoder.embed(video.token_ids)
        is_placeholder = torch.tensor([each == self._placeholder for each in video.token_ids])
        x[is_placeholder], *early = self.sight.encode(video.frames)
        added = [torch.zeros_like(x).index_put_((is_placeholder,), each) for each in early]
        positions, cache = (
            self.sight.positions(video.frames, is_placeholder),
            self._cache(1, len(x)),
        )
        self.decoder(x, positions, cache.extend(0, len(x)), added)
        return Watched(cache, int(positions.max()) + 1)

    def follow(self, about: Watched, prompt: str, token_ids: Sequence[int]) -> Tensor:
        """The states that a reply of these tokens would have."""
        ids = [*self.prompt_ids(prompt), *token_ids]
        cache = self._cache(1, about.cache.lengths[0] + len(ids))
        return self._read(cache, 0, about, ids)[-len(token_ids) - 1 :]

    def answer(self, questions: Sequence[Question], decoding: Decoding) -> list[Reply]:
        """All at once; on a GPU there may be at most `fixed_rows`."""
        cache, positions, states = self._start(questions, decoding.max_new_tokens)
        randoms = [np.random.default_rng(question.seed) for question in questions]
        tokens: list[list[int]] = [[] for _ in questions]
        kept = states.new_empty(len(questions), decoding.max_new_tokens + 1, states.shape[1])
        kept[:, 0], rows = states, list(range(len(questions)))
        for step in range(decoding.max_new_tokens):
            padding = [0] * ((self.fixed_rows or len(rows)) - len(rows))
            logits = self.decoder.logits(kept[rows + rows[:1] * len(padding), step])[: len(rows)]
            logits[:, self.config["suppressed_tokens"]] = -torch.inf
            chosen = choose(logits, decoding, [randoms[row] for row in rows])
            places = torch.tensor([positions[row] + step for row in rows] + padding)
            states = self.decoder(self.decoder.embed(chosen + padding), places, cache.step(rows))
            kept[rows, step + 1] = states[: len(rows)]
            for row, token in zip(rows, chosen, strict=True):
                tokens[row].append(token)
            if not (rows := [r for r in rows if tokens[r][-1] not in self.config["end_tokens"]]):
                break
        return [
            Reply(ids, each[: len(ids) + 1].cpu().numpy().copy())
            for ids, each in zip(tokens, kept, strict=True)
        ]

    def _start(self, questions: Sequence[Question], room: int) -> tuple[Cache, list[int], Tensor]:
        """A cache that ends with each prompt; each one's next position, and its last state."""
        prompts = [self.prompt_ids(question.prompt) for question in questions]
        pairs = list(zip((question.about for question in questions), prompts, strict=True))
        longest = max(about.cache.lengths[0] + len(ids) for about, ids in pairs)
        cache, states = self._cache(len(pairs), longest + room), list[Tensor]()
        for row, (about, ids) in enumerate(pairs):
            if (first := pairs.index((about, ids))) < row:
                cache.copy(row, cache, first)
                states.append(states[first])
            else:
                states.append(self._read(cache, row, about, ids)[-1].clone())
        return cache, [about.next_position + len(ids) for about, ids in pairs], torch.stack(states)

    def _read(self, cache: Cache, row: int, about: Watched, ids: Sequence[int]) -> Tensor:
        cache.copy(row, about.cache)
        positions = about.next_position + torch.arange(len(ids))
        return self.decoder(self.decoder.embed(ids), positions, cache.extend(row, len(ids)))

    def _cache(self, rows: int, capacity: int) -> Cache:
        return Cache(self.config["text"], self._compute, rows, capacity, bool(self.fixed_rows))


def _ids(tokenizer: Tokenizer, text: str) -> list[int]:
    return list(tokenizer.encode(text, add_special_tokens=False).ids)


_loaded = weakref.WeakValueDictionary[tuple[str, Compute], VideoModel]()


def load_model(checkpoint: Checkpoint, compute: Compute) -> VideoModel:
    """The copy that another feature is using, if there is one."""
    if compute.dtype == torch.float16:  # whose range these models' activations outgrow
        native = torch.cuda.is_bf16_supported(including_emulation=False)
        compute = replace(compute, dtype=torch.bfloat16 if native else torch.float32)
    key = checkpoint.identity, compute
    model = _loaded[key] = _loaded.get(key) or VideoModel(checkpoint, compute)
    return model
