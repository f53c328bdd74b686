"""Text models that transformers itself loads: which files they are, and loading just those."""

import contextlib
import tempfile
from collections.abc import Iterator
from pathlib import Path

from featcache.backbones.checkpoints import Located, ModelFiles, fetch
from featcache.errors import InputError
from featcache.features.spec import Checkpoint

# All that can change a token. Code is never among them.
_OPTIONAL = (
    *("generation_config.json", "tokenizer_config.json", "tokenizer.json", "chat_template.jinja"),
    *("special_tokens_map.json", "added_tokens.json", "model.safetensors.index.json"),
    *("vocab.json", "target_vocab.json", "merges.txt", "source.spm", "target.spm"),
    *("spiece.model", "sentencepiece.bpe.model", "tokenizer.model", "vocab.txt"),
)


def locate_text_model(name: str) -> Located:
    files = ModelFiles.named(name)
    model = files.read_json("config.json")
    narrow = (model.get("dtype") or model.get("torch_dtype")) in ("float16", "bfloat16")
    paths = [files.require("config.json"), *filter(None, map(files.find, _OPTIONAL))]
    return Located(files, [*paths, *files.weight_files()], {"bytes_a_weight": 2 if narrow else 4})


@contextlib.contextmanager
def loading(checkpoint: Checkpoint) -> Iterator[str]:
    """A folder of just the files that the key covers, so that no other can change the model."""
    with tempfile.TemporaryDirectory() as folder:
        for name, path in fetch(checkpoint).items():
            Path(folder, name).symlink_to(path)
        try:
            yield folder
        except (InputError, MemoryError):
            raise
        except Exception as error:  # its loaders raise all kinds for a file that they dislike
            cause = next(iter(str(error).strip().splitlines()), type(error).__name__)
            if "trust_remote_code" in str(error):
                cause = "it needs code of its own, which featcache never runs"
            cause = cause.replace(folder, checkpoint.name)
            raise InputError(f"Cannot load the model {checkpoint.name}: {cause}") from None
