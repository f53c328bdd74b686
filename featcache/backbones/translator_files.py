"""Finding a translation or chat model's files, in the layout that transformers saves."""

import os
from pathlib import Path

from featcache.backbones.checkpoints import Located, ModelFiles
from featcache.errors import InputError

# All that can change a token. Code is never among them.
_OPTIONAL = (
    *("generation_config.json", "tokenizer_config.json", "tokenizer.json", "chat_template.jinja"),
    *("special_tokens_map.json", "added_tokens.json", "model.safetensors.index.json"),
    *("vocab.json", "target_vocab.json", "merges.txt", "source.spm", "target.spm"),
    *("spiece.model", "sentencepiece.bpe.model", "tokenizer.model"),
)


def _optional(files: ModelFiles, name: str) -> Path | None:
    """A mirror of the hub answers for a file that is not there with a bare 404."""
    try:
        return files.find(name)
    except InputError as error:
        cause = getattr(error.__context__, "__cause__", None)
        if getattr(getattr(cause, "response", None), "status_code", None) == 404:
            return None
        raise


def locate_translator(name: str) -> Located:
    if "/" not in name and not os.path.isdir(name):
        raise InputError(
            f"The model {name!r} is neither a folder nor a hub id like 'org/name'. "
            "If a server runs it, name that with --set translate.endpoint=URL."
        )
    files = ModelFiles.named(name)
    model = files.read_json("config.json")
    narrow = (model.get("dtype") or model.get("torch_dtype")) in ("float16", "bfloat16")
    paths = [files.require("config.json"), *filter(None, (_optional(files, n) for n in _OPTIONAL))]
    return Located(files, [*paths, *files.weight_files()], {"bytes_a_weight": 2 if narrow else 4})
