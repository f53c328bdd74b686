"""Finding an open_clip model's weights and configuration from any of its names."""

import os
import re
from pathlib import Path
from typing import Any

from featcache.backbones.checkpoints import Located, ModelFiles
from featcache.errors import InputError, unknown

DEFAULT_MODEL = "timm/vit_base_patch32_clip_224.openai"

_OTHER_NAMES = r"(?i)(?:openai/clip-)?vit-([bl])(?:/|-|ase-patch|arge-patch)(\d\d)"
_WEIGHT_FILES = (
    "open_clip_model.safetensors",
    "open_clip_pytorch_model.safetensors",
    "open_clip_pytorch_model.bin",
)
_PREPROCESS = {
    "mean": (0.48145466, 0.4578275, 0.40821073),
    "std": (0.26862954, 0.26130258, 0.27577711),
    "interpolation": "bicubic",
    "resize_mode": "shortest",
    "fill_color": 0,
}
_TOKENIZER_FILES = ("tokenizer.json", "tokenizer_config.json", "special_tokens_map.json")
# A config with any other key describes a variant that our layers do not reproduce.
_PLAIN = {
    "model_cfg": {"embed_dim", "quick_gelu", "vision_cfg", "text_cfg"},
    "vision_cfg": {"image_size", "layers", "width", "patch_size", "head_width", "mlp_ratio"},
    "text_cfg": {"context_length", "vocab_size", "width", "heads", "layers", "mlp_ratio"},
}


def is_plain(config: dict[str, Any]) -> bool:
    model = config["model_cfg"]
    parts = {"model_cfg": model, "vision_cfg": model["vision_cfg"], "text_cfg": model["text_cfg"]}
    is_vit = isinstance(model["vision_cfg"].get("layers", 12), int)
    return is_vit and all(part.keys() <= _PLAIN[name] for name, part in parts.items())


def locate_clip(name: str) -> Located:
    """`name` is a hub id, a folder, `ARCHITECTURE/TAG` or `ARCHITECTURE/path/to/weights`."""
    name = name.removeprefix("hf-hub:").removeprefix("local-dir:")
    if theirs := not os.path.isdir(name) and re.fullmatch(_OTHER_NAMES, name):
        ours = f"ViT-{theirs[1].upper()}-{theirs[2]}/openai"
        raise InputError(f"Models go by open_clip's names, in which {name} is {ours}.")
    if name != DEFAULT_MODEL and not os.path.isdir(name) and (located := _registered(name)):
        return located
    files = ModelFiles.named(name)
    config = files.read_json("open_clip_config.json")
    weights = files.require(*_WEIGHT_FILES)
    return _located(files, weights, config.get("model_cfg", {}), config.get("preprocess_cfg", {}))


def _registered(name: str) -> Located | None:
    import open_clip

    architecture, _, tag = name.partition("/")
    if architecture not in open_clip.list_models():
        return None
    model = open_clip.get_model_config(architecture)
    path = Path(os.path.abspath(os.path.expanduser(tag)))
    if path.is_file():
        return _located(ModelFiles(str(path.parent)), path, model, {})
    pretrained = open_clip.get_pretrained_cfg(architecture, tag)
    if not pretrained:
        tags = open_clip.list_pretrained_tags_by_model(architecture)
        raise InputError(unknown("model", name, [f"{architecture}/{tag}" for tag in tags]))
    repository, _, file = pretrained["hf_hub"].rpartition("/")
    files = ModelFiles(repository, "main")
    # The weights decide the activation. open_clip itself only warns of a mismatch.
    model["quick_gelu"] = pretrained.get("quick_gelu", False)
    return _located(files, files.require(*([file] if file else _WEIGHT_FILES)), model, pretrained)


def _located(
    files: ModelFiles, weights: Path, model: dict[str, Any], preprocess: dict[str, Any]
) -> Located:
    if not {"embed_dim", "vision_cfg", "text_cfg"} <= model.keys():
        raise InputError(f"{files.location} is not an open_clip model for images and text.")
    config = {
        "model_cfg": {"quick_gelu": False, **model},
        "preprocess_cfg": {key: preprocess.get(key) or usual for key, usual in _PREPROCESS.items()},
    }
    paths = [weights]
    if model["text_cfg"].get("hf_tokenizer_name") and files.find(_TOKENIZER_FILES[0]):
        paths += filter(None, map(files.find, _TOKENIZER_FILES))
    return Located(files, paths, config)
