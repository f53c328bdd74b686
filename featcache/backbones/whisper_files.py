"""Finding a Whisper model's files, in the layout that transformers saves."""

import os
import re

from featcache.backbones.checkpoints import Located, ModelFiles
from featcache.errors import InputError

_SHAPE = ("d_model", "encoder_layers", "decoder_layers", "num_mel_bins", "max_target_positions")
_HEADS = ("encoder_attention_heads", "decoder_attention_heads")
_TOKENS = ("decoder_start_token_id", "eos_token_id", "no_timestamps_token_id")
_SIZE = r"(tiny|base|small|medium)(\.en)?|large(-v2|-v3|-v3-turbo)?"


def full_name(name: str) -> str:
    """A bare size, such as `base` or `large-v3`, stands for OpenAI's model of that size."""
    name = "large-v3-turbo" if name == "turbo" else name
    return f"openai/whisper-{name}" if re.fullmatch(_SIZE, name) else name


def locate_whisper(name: str) -> Located:
    if "/" not in name and not os.path.isdir(name):
        raise InputError(
            f"Unknown Whisper model {name!r}. Give a size (tiny, base, small, medium, large-v3, "
            "turbo), a hub id or a folder."
        )
    files = ModelFiles.named(name)
    model = files.read_json("config.json")
    if model.get("model_type") != "whisper":
        raise InputError(f"{name} is not a Whisper model in the transformers layout.")
    generation = files.read_json("generation_config.json")
    try:
        config = {key: model[key] for key in _SHAPE + _HEADS} | {k: generation[k] for k in _TOKENS}
    except KeyError as missing:
        raise InputError(f"The configuration of {name} lacks {missing}.") from None
    multilingual = generation.get("is_multilingual", True)
    languages = generation.get("lang_to_id", {}) if multilingual else {}
    config |= {
        "languages": {token.strip("<|>"): number for token, number in languages.items()},
        "tasks": generation.get("task_to_id", {}) if multilingual else {},
        "suppress_tokens": generation.get("suppress_tokens") or [],
    }
    weights = files.weight_files()
    return Located(files, [files.require("tokenizer.json", "vocab.json"), *weights], config)
