"""Finding the weights and configuration of AST and CLAP, in the transformers layout."""

from typing import Any

from featcache.backbones.checkpoints import Located, ModelFiles
from featcache.errors import InputError

# What we read of each configuration, with the value that transformers takes where it is left out.
_AST = {
    "hidden_size": 768,
    "num_hidden_layers": 12,
    "num_attention_heads": 12,
    "layer_norm_eps": 1e-12,
    "patch_size": 16,
    "frequency_stride": 10,
    "time_stride": 10,
    "max_length": 1024,
    "num_mel_bins": 128,
}
_AST_EXTRACTOR = {"mean": -4.2677393, "std": 4.5689974, "do_normalize": True}
_CLAP_AUDIO = {
    "depths": [2, 2, 6, 2],
    "num_attention_heads": [4, 8, 16, 32],
    "patch_embeds_hidden_size": 96,
    "window_size": 8,
    "spec_size": 256,
    "num_mel_bins": 64,
    "layer_norm_eps": 1e-5,
}
_CLAP_TEXT = {
    "hidden_size": 768,
    "num_hidden_layers": 12,
    "num_attention_heads": 12,
    "layer_norm_eps": 1e-12,
    "pad_token_id": 1,
    "max_position_embeddings": 514,
}
_CLAP_EXTRACTOR = {
    "fft_window_size": 1024,
    "hop_length": 480,
    "frequency_min": 0,
    "frequency_max": 14000,
    "truncation": "fusion",
    "padding": "repeatpad",
}
# Our networks reproduce these values only.
_ALWAYS = {"hidden_act": "gelu", "qkv_bias": True, "projection_hidden_act": "relu"}
_CLAP_ALWAYS = {"patch_size": 4, "patch_stride": [4, 4], "enable_patch_layer_norm": True}


def locate_ast(name: str) -> Located:
    files, model, extractor = _read(name, "audio-spectrogram-transformer", "an AST")
    config = _part(name, model, _AST, _ALWAYS)
    config |= _part(name, extractor, _AST_EXTRACTOR, {"sampling_rate": 16000})
    return Located(files, files.weight_files(), config)


def locate_clap(name: str) -> Located:
    files, model, extractor = _read(name, "clap", "a CLAP")
    config = {
        "audio": _part(name, model.get("audio_config") or {}, _CLAP_AUDIO, _ALWAYS | _CLAP_ALWAYS),
        "text": _part(name, model.get("text_config") or {}, _CLAP_TEXT, _ALWAYS),
        "mel": _part(
            name, extractor, _CLAP_EXTRACTOR, {"sampling_rate": 48000, "max_length_s": 10}
        ),
        **_part(name, model, {"projection_dim": 512}, _ALWAYS),
    }
    tokenizer = [files.require("tokenizer.json", "vocab.json")]
    if tokenizer[0].name == "vocab.json":
        tokenizer.append(files.require("merges.txt"))
    return Located(files, [*files.weight_files(), *tokenizer], config)


def _read(name: str, kind: str, what: str) -> tuple[ModelFiles, dict[str, Any], dict[str, Any]]:
    files = ModelFiles.named(name)
    model = files.read_json("config.json")
    if model.get("model_type") != kind:
        raise InputError(f"{name} is not {what} model in the transformers layout.")
    extractor = files.read_json(
        files.require("preprocessor_config.json", "processor_config.json").name
    )
    return files, model, extractor.get("feature_extractor", extractor)


def _part(
    name: str, given: dict[str, Any], defaults: dict[str, Any], always: dict[str, Any]
) -> dict[str, Any]:
    for key, value in always.items():
        if given.get(key, value) not in (value, [value, value]):
            raise InputError(f"{name} has {key} {given[key]!r}; only {value!r} is supported.")
    return {key: given.get(key, default) for key, default in defaults.items()}
