"""ImageBind checkpoints with random weights, under the official names."""

import math

import torch
from safetensors.torch import save_file

TINY = {"vision": (32, 2, 4), "audio": (24, 2, 3), "dim": 16}  # width, blocks, heads
HUGE = {"vision": (1280, 32, 16), "audio": (768, 12, 12), "dim": 1024}


def imagebind_state(sizes=TINY, seed=0):
    torch.manual_seed(seed)
    state = {"modality_postprocessors.audio.1.log_logit_scale": torch.tensor(math.log(20))}

    def matrix(name, *shape):
        state[name] = torch.randn(shape) * 0.7 / math.prod(shape[1:]) ** 0.5

    def linear(name, rows, columns):
        matrix(f"{name}weight", rows, columns)
        state[f"{name}bias"] = 0.05 * torch.randn(rows)

    def norm(name, width):
        state[f"{name}.weight"] = 1 + 0.1 * torch.randn(width)
        state[f"{name}.bias"] = 0.05 * torch.randn(width)

    for tower, tokens in (("vision", 257), ("audio", 229)):
        width, blocks, _ = sizes[tower]
        stem, trunk = f"modality_preprocessors.{tower}", f"modality_trunks.{tower}"
        matrix(f"{stem}.cls_token", 1, 1, width)
        state[f"{stem}.pos_embedding_helper.pos_embed"] = 0.1 * torch.randn(1, tokens, width)
        if tower == "vision":
            matrix(f"{stem}.rgbt_stem.proj.1.weight", width, 3, 2, 14, 14)
            norm(f"{trunk}.pre_transformer_layer.0", width)
        else:
            matrix(f"{stem}.rgbt_stem.proj.weight", width, 1, 16, 16)
            norm(f"{stem}.rgbt_stem.norm_layer", width)
        for block in (f"{trunk}.blocks.{number}" for number in range(blocks)):
            norm(f"{block}.norm_1", width)
            norm(f"{block}.norm_2", width)
            linear(f"{block}.attn.in_proj_", 3 * width, width)
            linear(f"{block}.attn.out_proj.", width, width)
            linear(f"{block}.mlp.fc1.", 4 * width, width)
            linear(f"{block}.mlp.fc2.", width, 4 * width)
            for name in "kv" if tower == "audio" else ():
                matrix(f"{block}.attn.bias_{name}", 1, 1, width)
        norm(f"modality_heads.{tower}.0", width)
        matrix(f"modality_heads.{tower}.2.weight", sizes["dim"], width)
    return state


def save_imagebind(folder, state=None):
    """A tiny one, which must state its heads."""
    folder.mkdir(parents=True, exist_ok=True)
    heads = {f"{tower}_heads": str(TINY[tower][2]) for tower in ("vision", "audio")}
    save_file(state or imagebind_state(), folder / "imagebind.safetensors", heads)
    return str(folder / "imagebind.safetensors")
