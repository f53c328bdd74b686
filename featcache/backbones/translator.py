"""Greedy generation in float32 by any sequence-to-sequence or chat model of transformers.

The library's `generate` computes every row until the longest has ended, and a chat's instruction
once for each row. Here a row leaves the batch as it ends, and the instruction is computed once.
"""

import inspect
import itertools
import math
import weakref
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
import transformers
from torch import Tensor
from transformers.cache_utils import DynamicCache, DynamicLayer
from transformers.modeling_outputs import BaseModelOutput

from featcache.backbones.pretrained import loading
from featcache.errors import FeatcacheError, InputError
from featcache.features.spec import Checkpoint
from featcache.features.values import Array


class Generated(NamedTuple):
    tokens: list[int]
    ended: bool  # or else it was cut off


def _padded(rows: Sequence[list[int]], device: torch.device, left: bool) -> tuple[Tensor, Tensor]:
    """The tokens and their mask."""
    tokens = torch.nn.utils.rnn.pad_sequence(
        [torch.tensor(row) for row in rows], True, -1, "left" if left else "right"
    ).to(device)
    return tokens.clamp(min=0), (tokens >= 0).long()


def _cache_name(model: Any) -> str:
    """It differs between versions of transformers."""
    return "cache" if "cache" in inspect.signature(model.forward).parameters else "past_key_values"


class _Seq2Seq:
    """The rows of a batch that are still being written."""

    def __init__(self, model: Any, prompts: Sequence[list[int]], opening: list[int]) -> None:
        tokens, self._mask = _padded(prompts, model.device, left=False)
        self._model, self._cache_name, self._cache = model, _cache_name(model), None
        self._states = model.get_encoder()(input_ids=tokens, attention_mask=self._mask)[0]
        start = [model.generation_config.decoder_start_token_id, *opening]
        self.first = torch.tensor([start] * len(prompts), device=model.device)

    def step(self, tokens: Tensor) -> Tensor:
        output = self._model(
            encoder_outputs=BaseModelOutput(self._states),
            attention_mask=self._mask,
            decoder_input_ids=tokens,
            use_cache=True,
            **{self._cache_name: self._cache},
        )
        self._cache = output[self._cache_name]
        return torch.as_tensor(output.logits[:, -1])

    def keep(self, rows: Tensor) -> None:
        assert self._cache is not None
        self._cache.reorder_cache(rows)
        self._states, self._mask = self._states[rows], self._mask[rows]


class _Chat:
    def __init__(self, model: Any, prompts: Sequence[list[int]]) -> None:
        cache: Any = DynamicCache(config=model.config)
        self._model, self._cache = model, cache
        self._options = {_cache_name(model): self._cache, "use_cache": True, "logits_to_keep": 1}
        # Padding can follow the shared part only if every layer attends to all that is unmasked.
        plain = all(type(layer) is DynamicLayer for layer in self._cache.layers)
        columns = zip(*(prompt[:-1] for prompt in prompts), strict=False)
        shared = [c[0] for c in itertools.takewhile(lambda c: plain and len(set(c)) == 1, columns)]
        self.first, mask = _padded([p[len(shared) :] for p in prompts], model.device, left=True)
        if shared:
            model(input_ids=torch.tensor([shared], device=model.device), **self._options)
            cache.reorder_cache(mask.new_zeros(len(prompts)))
        self._mask = torch.cat([mask.new_ones(len(prompts), len(shared)), mask], 1)

    def step(self, tokens: Tensor) -> Tensor:
        logits = self._model(
            input_ids=tokens,
            attention_mask=self._mask,
            position_ids=(self._mask.cumsum(1) - 1).clamp(min=0)[:, -tokens.shape[1] :],
            **self._options,
        ).logits
        self._mask = torch.nn.functional.pad(self._mask, (0, 1), value=1)
        return torch.as_tensor(logits[:, -1])

    def keep(self, rows: Tensor) -> None:
        self._cache.reorder_cache(rows)
        self._mask = self._mask[rows]


class Translator:
    @classmethod
    def shared(cls, checkpoint: Checkpoint, device: torch.device) -> "Translator":
        """One copy of the weights for all the languages of a stage."""
        model = _loaded.get((checkpoint.identity, device))
        if model is None:
            model = _loaded[checkpoint.identity, device] = cls(checkpoint, device)
        return model

    def __init__(self, checkpoint: Checkpoint, device: torch.device) -> None:
        transformers.logging.disable_progress_bar()
        with loading(checkpoint) as folder:
            config = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False)
            family: Any = transformers.AutoModelForCausalLM
            if config.is_encoder_decoder:
                family = transformers.AutoModelForSeq2SeqLM
            model, report = family.from_pretrained(
                folder, dtype=torch.float32, trust_remote_code=False, output_loading_info=True
            )
        if missing := sorted(report["missing_keys"]):
            raise InputError(
                f"The weights of {checkpoint.name} lack {missing[0]}; its config needs it."
            )
        self._model, self._is_chat = model.eval().to(device), not config.is_encoder_decoder
        # T5 has no such limit, and was trained on this many.
        self.max_positions: int = getattr(config.get_text_config(), "max_position_embeddings", 512)
        generation = model.generation_config
        ends = generation.eos_token_id
        self._ends = set(ends if isinstance(ends, list) else [ends])
        banned = [word[0] for word in generation.bad_words_ids or [] if len(word) == 1]
        self._banned = sorted({*banned, *(generation.suppress_tokens or [])} - self._ends)

    def _rows(self, prompts: Sequence[list[int]], opening: list[int]) -> _Chat | _Seq2Seq:
        return (
            _Chat(self._model, prompts)
            if self._is_chat
            else _Seq2Seq(self._model, prompts, opening)
        )

    def first_logits(self, prompt: list[int], opening: list[int]) -> Array:
        rows = self._rows([prompt], opening)
        logits = rows.step(rows.first)
        return logits[:, :: math.ceil(logits.shape[1] / 4096)].cpu().numpy()

    def generate(
        self, prompts: Sequence[list[int]], opening: list[int], max_tokens: int
    ) -> list[Generated]:
        """Each prompt must be shorter than `max_positions`."""
        results = [Generated([], False) for _ in prompts]
        if not prompts:
            return results
        used = [len(prompt) if self._is_chat else 1 + len(opening) for prompt in prompts]
        limits = [min(max_tokens, self.max_positions - count) for count in used]
        rows, live = self._rows(prompts, opening), list(range(len(prompts)))
        tokens = rows.first
        while True:
            logits = rows.step(tokens)
            logits[:, self._banned] = -math.inf
            best, tokens = logits.max(-1, keepdim=True)
            if not best.isfinite().all():
                raise FeatcacheError("The model's logits are not finite. Check its weights.")
            going = []
            for row, (at, token) in enumerate(zip(live, tokens[:, 0].tolist(), strict=True)):
                if token in self._ends:
                    results[at] = Generated(results[at].tokens, True)
                    continue
                results[at].tokens.append(token)
                if len(results[at].tokens) < limits[at]:
                    going.append(row)
            if not going:
                return results
            if len(going) < len(live):
                kept = torch.tensor(going, device=tokens.device)
                rows.keep(kept)
                live, tokens = [live[row] for row in going], tokens[kept]


_loaded = weakref.WeakValueDictionary[tuple[str, torch.device], Translator]()
