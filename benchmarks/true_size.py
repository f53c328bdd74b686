"""Checkpoints of the true size with random weights, and ten-second clips for them to read."""

import json
from pathlib import Path

from benchmarks.harness import WORK, data


def model(teacher: str) -> str:
    """Random weights cost the same time as real ones. The default CLIP's are real."""
    import torch
    import transformers as hf

    from featcache.backbones.clip_files import DEFAULT_MODEL
    from tests.models import audio, imagebind

    family = teacher.partition("_")[0]
    if family.startswith("ViT"):
        return str(random_clip(WORK / f"true-size-{family}", family))
    path = WORK / f"true-size-{family}{'.pth' * (family == 'imagebind')}"
    WORK.mkdir(exist_ok=True)
    if family == "clip":
        return DEFAULT_MODEL
    if not path.exists() and family == "ast":
        audio.save_ast(path, {})
    elif not path.exists() and family == "clap":
        tokenizer = hf.AutoTokenizer.from_pretrained("FacebookAI/roberta-base")
        audio.save_clap(path, {}, tokenizer=tokenizer)
    elif not path.exists():
        torch.save(imagebind.imagebind_state(imagebind.HUGE), path)
    return str(path)


def random_clip(folder: Path, architecture: str) -> Path:
    import open_clip
    from safetensors.torch import save_file

    if not (folder / "open_clip_config.json").exists():
        folder.mkdir(parents=True, exist_ok=True)
        state = open_clip.create_model(architecture).state_dict()
        save_file(state, folder / "open_clip_model.safetensors")
        config = {"model_cfg": open_clip.get_model_config(architecture)}
        (folder / "open_clip_config.json").write_text(json.dumps(config))
    return folder


def clips(count: int) -> list[Path]:
    """AudioCaps' clips with their sound, each under several titles so that all files differ."""
    import ffmpeg

    sources, folder = sorted(data("audiocaps-video").glob("*.mp4")), WORK / "with-sound"
    folder.mkdir(parents=True, exist_ok=True)
    paths = [folder / f"{number}.mp4" for number in range(count)]
    for number, path in enumerate(paths):
        if not path.exists():
            source = ffmpeg.input(str(sources[number % len(sources)]))
            source.output(str(path), c="copy", t=10, metadata=f"title={number}").run(quiet=True)
    return paths
