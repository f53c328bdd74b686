"""Finding ImageBind's checkpoint, which Meta publishes as one file and not on the hub."""

import os
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open

from featcache.backbones.checkpoints import Located, ModelFiles, one_file
from featcache.errors import InputError

OFFICIAL = "imagebind_huge"
_FILES = (f"{OFFICIAL}.pth", "model.safetensors", "pytorch_model.bin")
_ADDRESS = f"https://dl.fbaipublicfiles.com/imagebind/{OFFICIAL}.pth"
_SHA256 = "d6f6c22bedcc90708448d5d2fbb7b2db9c73f505dc89bd0b2e09b23af1b62157"
_HUGE = {
    "vision": {"width": 1280, "layers": 32, "heads": 16},
    "audio": {"width": 768, "layers": 12, "heads": 12},
}


def locate_imagebind(name: str) -> Located:
    """`name` is `imagebind_huge`, a file, or a folder or hub repository that holds one."""
    if name == OFFICIAL:
        name = str(_official_file())
    if os.path.isfile(name) or name.endswith((".pth", ".pt", ".safetensors", ".bin")):
        located = one_file(name, {})
        files, path = located.files, located.paths[0]
    else:
        files = ModelFiles.named(name)
        path = files.require(*_FILES)
    return Located(files, [path], _HUGE | _declared(path))


def _declared(path: Path) -> dict[str, Any]:
    """Shapes do not tell the number of heads, so a model of another size must state it."""
    if path.suffix != ".safetensors":
        return {}
    try:
        with safe_open(path, "np") as file:
            names, metadata = file.keys(), file.metadata() or {}
            return {
                tower: {
                    "width": file.get_slice(f"modality_heads.{tower}.0.bias").get_shape()[0],
                    "layers": sum(f".{tower}." in n and n.endswith("norm_1.bias") for n in names),
                    "heads": int(metadata[f"{tower}_heads"]),
                }
                for tower in _HUGE
                if f"{tower}_heads" in metadata
            }
    except (SafetensorError, ValueError) as error:
        raise InputError(f"Cannot read the weights in {path}: {error}") from None


def usual_places() -> tuple[Path, Path]:
    """Where ImageBind's own package keeps the file, and where torch would."""
    cache = Path(os.environ.get("XDG_CACHE_HOME", "~/.cache"), "torch")
    kept = Path(os.environ.get("TORCH_HOME", cache), "hub/checkpoints", _FILES[0]).expanduser()
    return Path(".checkpoints", _FILES[0]), kept


def _official_file() -> Path:
    _, kept = places = usual_places()
    for path in places:
        if path.is_file():
            return path
    from torch.hub import download_url_to_file

    try:
        kept.parent.mkdir(parents=True, exist_ok=True)
        download_url_to_file(_ADDRESS, str(kept), _SHA256)
    except (OSError, RuntimeError) as error:
        raise InputError(
            f"Cannot download ImageBind's weights from {_ADDRESS} ({error}). Put a copy at {kept}, "
            "or give its path or hub id as the `model` of imagebind_video or imagebind_audio. "
            "The weights are for non-commercial use only."
        ) from None
    return kept
