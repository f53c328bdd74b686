"""Finding a Whisper model's files, in the layout of transformers or as one `.pt` file. No torch."""

import io
import os
import pickle
import re
import zipfile
from typing import Any

from featcache.backbones.checkpoints import Located, ModelFiles, one_file
from featcache.errors import InputError

_SHAPE = ("d_model", "encoder_layers", "decoder_layers", "num_mel_bins", "max_target_positions")
_HEADS = ("encoder_attention_heads", "decoder_attention_heads")
_TOKENS = ("decoder_start_token_id", "eos_token_id", "no_timestamps_token_id")
_DIMS = ["n_mels", "n_vocab"] + [
    f"n_{side}_{size}" for side in ("audio", "text") for size in ("ctx", "state", "head", "layer")
]
_SIZE = r"(tiny|base|small|medium)(\.en)?|large(-v2|-v3|-v3-turbo)?"


def full_name(name: str) -> str:
    """A bare size, such as `base` or `large-v3`, stands for OpenAI's model of that size."""
    name = "large-v3-turbo" if name == "turbo" else name
    return f"openai/whisper-{name}" if re.fullmatch(_SIZE, name) else name


def is_reference_file(name: str) -> bool:
    return name.lower().endswith((".pt", ".pth"))


class _Ignored(dict[Any, Any]):
    def __init__(self, *_: Any) -> None:
        pass

    def __setstate__(self, _: Any) -> None:
        pass


class _ShapeUnpickler(pickle.Unpickler):
    """Reads the plain values of a torch file. It imports and calls nothing that the file names."""

    def find_class(self, module: str, name: str) -> Any:
        if module.partition(".")[0] != "torch" and (module, name) != ("collections", "OrderedDict"):
            raise pickle.UnpicklingError(f"it asks for {module}.{name}, which is never loaded")
        return _Ignored

    def persistent_load(self, pid: Any) -> None:
        return None


def _locate_file(name: str) -> Located:
    (path,) = one_file(name, {}).paths
    try:
        with zipfile.ZipFile(path) as archive:
            (member,) = (each for each in archive.namelist() if each.endswith("/data.pkl"))
            content = _ShapeUnpickler(io.BytesIO(archive.read(member))).load()
        dims = {key: int(content["dims"][key]) for key in _DIMS}
        content["model_state_dict"]
    except Exception as error:  # a damaged pickle can raise anything
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise InputError(f"{name} is not a checkpoint of openai-whisper: {cause}.") from None
    shape = dims["n_audio_state"], dims["n_audio_layer"], dims["n_text_layer"]
    return one_file(name, {"dims": dims} | dict(zip(_SHAPE, shape, strict=False)))


def locate_whisper(name: str) -> Located:
    if is_reference_file(name):
        return _locate_file(name)
    if "/" not in name and not os.path.isdir(name):
        raise InputError(
            f"Unknown Whisper model {name!r}. Give a size (tiny, base, small, medium, large-v3, "
            "turbo), a hub id, a folder or a .pt file."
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
