"""Whisper as the openai-whisper package runs it, in float32, with its output in our form."""

import math
import re
from collections.abc import Sequence
from typing import Any

import torch
import whisper
from torch import Tensor
from whisper.decoding import DecodingOptions, DecodingTask
from whisper.tokenizer import get_tokenizer

from featcache.backbones.checkpoints import fetch
from featcache.backbones.speech_windows import Window
from featcache.backbones.weights import Weights
from featcache.backbones.whisper_decoding import NOT_FINITE, Decoded, Row
from featcache.errors import FeatcacheError, InputError
from featcache.features.spec import Checkpoint
from featcache.features.values import Array

# From the names of transformers, in this order.
_RENAMES = {
    r"^model\.": "",
    r"\.layers\.": ".blocks.",
    "self_attn_layer_norm": "attn_ln",
    "encoder_attn_layer_norm": "cross_attn_ln",
    "final_layer_norm": "mlp_ln",
    "self_attn": "attn",
    "encoder_attn": "cross_attn",
    "q_proj": "query",
    "k_proj": "key",
    "v_proj": "value",
    "out_proj": "out",
    "fc1": "mlp.0",
    "fc2": "mlp.2",
    r"^encoder\.layer_norm": "encoder.ln_post",
    r"^decoder\.layer_norm": "decoder.ln",
    "embed_tokens": "token_embedding",
    r"embed_positions\.weight": "positional_embedding",
}


def renamed(name: str) -> str:
    for old, new in _RENAMES.items():
        name = re.sub(old, new, name)
    return name


def languages(checkpoint: Checkpoint) -> list[str]:
    if "dims" not in checkpoint.config:
        return list(checkpoint.config["languages"])
    count = checkpoint.config["dims"]["n_vocab"] - 51766  # the tokens that every model has
    return list(whisper.tokenizer.LANGUAGES)[:count] if count >= 99 else []


def _state(checkpoint: Checkpoint) -> dict[str, Tensor]:
    paths = [path for path in fetch(checkpoint).values() if path.suffix != ".json"]
    if "dims" in checkpoint.config:
        try:
            return dict(
                torch.load(paths[0], "cpu", weights_only=True, mmap=True)["model_state_dict"]
            )
        except Exception as error:  # a damaged pickle can raise anything
            cause = str(error).partition("\n")[0]
            raise InputError(f"Cannot read the weights in {paths[0]}: {cause}") from None
    state = {renamed(name): tensor for name, tensor in Weights.load(paths).tensors.items()}
    head, embeddings = (
        state.pop("proj_out.weight", None),
        state.get("decoder.token_embedding.weight"),
    )
    if head is not None and embeddings is not None and not torch.equal(head, embeddings):
        raise InputError(
            f"{checkpoint.name} has an untied head, which only the default engine runs."
        )
    return state


class ReferenceWhisper:
    """Its decoder keeps state in hooks on the model, so one thread uses it at a time."""

    def __init__(
        self, checkpoint: Checkpoint, device: torch.device, language: str, task: str
    ) -> None:
        config, state = checkpoint.config, _state(checkpoint)
        dims = config.get("dims") or {
            "n_mels": config["num_mel_bins"],
            "n_vocab": len(state.get("decoder.token_embedding.weight", ())),
            "n_audio_ctx": 1500,
            "n_text_ctx": config["max_target_positions"],
            "n_audio_state": config["d_model"],
            "n_text_state": config["d_model"],
            "n_audio_head": config["encoder_attention_heads"],
            "n_text_head": config["decoder_attention_heads"],
            "n_audio_layer": config["encoder_layers"],
            "n_text_layer": config["decoder_layers"],
        }
        model = whisper.Whisper(whisper.ModelDimensions(**dims))
        try:
            model.load_state_dict(state)
        except RuntimeError as error:
            cause = " ".join(str(error).split())[:300]
            raise InputError(
                f"The weights of {checkpoint.name} do not fit its shape: {cause}"
            ) from None
        self.model = model.eval().to(device)
        self._tokenizer = get_tokenizer(model.is_multilingual, num_languages=model.num_languages)
        chosen = language if language != "auto" else None if model.is_multilingual else "en"
        self._options = DecodingOptions(task=task, language=chosen, temperature=0.0, fp16=False)

    def text(self, tokens: list[int]) -> str:
        return str(self._tokenizer.decode(tokens))

    def _mel(self, samples: Array) -> Any:
        padded = whisper.pad_or_trim(torch.tensor(samples, dtype=torch.float32))
        return whisper.log_mel_spectrogram(padded, self.model.dims.n_mels, device=self.model.device)

    def logits(self, samples: Array, tokens: list[int]) -> Tensor:
        """Teacher-forced, after the start token: (1 + tokens, vocabulary)."""
        ids = torch.tensor([[self._tokenizer.sot, *tokens]], device=self.model.device)
        return torch.as_tensor(self.model(self._mel(samples)[None], ids)[0])

    def decode(self, windows: Sequence[Window]) -> list[Decoded]:
        return [self._decode(window) for window in windows]

    def _decode(self, window: Window) -> Decoded:
        decoded, task = Decoded("", 0.0), DecodingTask(self.model, self._options)
        task.logit_filters.append(_Follower(Row(decoded, window.seconds), self._tokenizer))
        (result,) = task.run(self._mel(window.samples)[None])
        decoded.language, decoded.no_speech_probability = result.language, result.no_speech_prob
        return decoded


class _Follower:
    """The last of the library's filters. It notes the token that is about to be taken, and ends
    the text where the default engine would: at a loop, or at the end of the sound."""

    def __init__(self, row: Row, tokenizer: Any) -> None:
        self._row, self._end, self._first_tick = row, tokenizer.eot, tokenizer.timestamp_begin

    def apply(self, logits: Tensor, tokens: Tensor) -> None:
        score, token = (each.item() for each in logits[0].log_softmax(-1).max(-1))
        if not math.isfinite(score):
            raise FeatcacheError(NOT_FINITE)
        row, token = self._row, int(token)
        row.decoded.log_probabilities.append(score)
        if token >= self._first_tick:
            going = row.add_tick(token - self._first_tick)
        elif token < self._end:
            going = row.add_text(token)
        else:
            going, row.decoded.finished = False, True
        if not going:
            logits[0] = -math.inf
            logits[0, self._end] = 0
