"""Finding the files of Qwen3-VL, or of SmolVLM2, which has the same kind of decoder. No torch."""

import json
from typing import Any

from featcache.backbones.checkpoints import Located, ModelFiles
from featcache.errors import InputError

Config = dict[str, Any]

# What we read of each configuration, with the value that transformers takes where it is left out.
_TEXT = {
    "hidden_size": 4096,
    "num_hidden_layers": 32,
    "num_attention_heads": 32,
    "num_key_value_heads": 32,
    "head_dim": 128,
    "rms_norm_eps": 1e-6,
    "max_position_embeddings": 128000,
}
_QWEN_VISION = {
    "hidden_size": 1152,
    "depth": 27,
    "num_heads": 16,
    "deepstack_visual_indexes": [8, 16, 24],
}
_SMOL_VISION = {"hidden_size": 1152, "num_hidden_layers": 12, "num_attention_heads": 16}
# Our networks reproduce these values only.
_ALWAYS_TEXT = {"hidden_act": "silu", "attention_bias": False, "mlp_bias": False}
_ALWAYS_VISION = {
    "hidden_act": "gelu_pytorch_tanh",
    "patch_size": 16,
    "temporal_patch_size": 2,
    "spatial_merge_size": 2,
}
_ALWAYS_PIXELS = {"image_mean": [0.5] * 3, "image_std": [0.5] * 3, "do_normalize": True}
_CONTENT = "\ue000"  # stands for the user's turn while the chat template is rendered


def locate_qwen(name: str) -> Located:
    files = ModelFiles.named(name)
    model = files.read_json("config.json")
    family = model.get("model_type")
    if family not in ("qwen3_vl", "smolvlm"):
        raise InputError(f"{name} is a {family} model; give a dense Qwen3-VL, or a SmolVLM2.")
    if model.get("quantization_config"):
        raise InputError(f"{name} is quantised. Give the model that it was made from.")
    text, vision = (model.get(part) or {} for part in ("text_config", "vision_config"))
    rope = text.get("rope_parameters") or text.get("rope_scaling") or {}
    pixels = _preprocessor(files, family)
    checks: list[tuple[Config, Config]] = [
        (text, _ALWAYS_TEXT),
        (rope, {"rope_type": "default", "type": "default"}),
        (vision, _ALWAYS_VISION),
        (pixels, _ALWAYS_PIXELS),
    ]
    for given, always in checks:
        for key, value in always.items():
            if given.get(key, value) != value:
                raise InputError(f"{name} has {key} {given[key]!r}; only {value!r} is supported.")
    config = {
        "family": family,
        "text": _part(text, _TEXT),
        "rope_theta": rope.get("rope_theta") or text.get("rope_theta", 500000),
        "tied": model.get("tie_word_embeddings", text.get("tie_word_embeddings", False)),
        "chat": _chat(files),
        **_generation(files),
    }
    if family == "qwen3_vl":
        config["vision"] = _part(vision, _QWEN_VISION)
        config["rope_sections"] = rope.get("mrope_section", [24, 20, 20])
        config["min_pixels"] = (pixels.get("size") or {}).get("shortest_edge", 4096)
    else:
        config["vision"] = _part(vision, _SMOL_VISION | {"image_size": 224})
        config["vision"] |= _part(model, {"scale_factor": 2})
    return Located(files, [*files.weight_files(), files.require("tokenizer.json")], config)


def _part(given: Config, defaults: Config) -> Config:
    return {key: given.get(key) or default for key, default in defaults.items()}


def _preprocessor(files: ModelFiles, family: str) -> Config:
    own = "video_preprocessor_config.json" if family == "qwen3_vl" else "preprocessor_config.json"
    given = files.read_json(files.require(own, "processor_config.json").name)
    return dict(given.get("video_processor", given))


def _generation(files: ModelFiles) -> Config:
    """The checkpoint's own sampling settings are left out: the feature's decide."""
    given = files.read_json("generation_config.json")
    ends = given.get("eos_token_id")
    if ends is None:
        raise InputError(f"The generation_config.json of {files.location} has no eos_token_id.")
    return {
        "end_tokens": ends if isinstance(ends, list) else [ends],
        "suppressed_tokens": given.get("suppress_tokens") or [],
    }


def _chat(files: ModelFiles) -> list[str]:
    """What comes before the content of one user's turn, and what leads from there to the reply."""
    import jinja2
    from jinja2.sandbox import ImmutableSandboxedEnvironment

    path = files.require("chat_template.json", "chat_template.jinja", "tokenizer_config.json")
    turn = {"role": "user", "content": [{"type": "text", "text": _CONTENT}]}
    try:
        source = path.read_text("utf-8")
        if path.suffix == ".json":
            source = json.loads(source)["chat_template"]
        environment = ImmutableSandboxedEnvironment(trim_blocks=True, lstrip_blocks=True)
        chat = environment.from_string(source).render(messages=[turn], add_generation_prompt=True)
        before, after = chat.split(_CONTENT)
    except (jinja2.TemplateError, ValueError, KeyError, TypeError) as error:
        raise InputError(f"{path} holds no usable chat template: {error}") from None
    return [before, after]
