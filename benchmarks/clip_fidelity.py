"""Each precision of CLIP against open_clip's float32 path, and zero-shot recall, on real clips."""

import argparse
import functools
from pathlib import Path

import numpy as np
import open_clip
import torch
from PIL import Image

import featcache
from benchmarks import footage, harness
from featcache.datasets import load_dataset
from featcache.eval import evaluate
from featcache.eval.retrieval import rank_metrics, retrieval_ranks
from featcache.features.values import unit_length
from featcache.media import read_frames

MSRVTT = "msrvtt-1ka/captions.csv"
# The source, and whether pixels are made square.
INPUTS = {
    "msrvtt": lambda: (harness.data(MSRVTT), True),
    "msrvtt-as-stored": lambda: (harness.data(MSRVTT), False),
    "msvd": lambda: (harness.data("msvd"), True),
    "720p": lambda: (listed(footage.clips("720p-gop60")), True),
}


def listed(clips: list[Path]) -> Path:
    manifest = clips[0].parent.with_suffix(".csv")
    manifest.write_text("id,path\n" + "".join(f"{clip.name},{clip}\n" for clip in clips))
    return manifest


@functools.cache
def open_clip_model():
    model, _, preprocess = open_clip.create_model_and_transforms("ViT-B-32-quickgelu", "openai")
    return model.eval(), preprocess


@torch.inference_mode()
def reference(name: str):
    """Of frames and captions, with Pillow's preprocessing. Kept between runs."""
    path, (source, square) = harness.WORK / f"open-clip-{name}.npz", INPUTS[name]()
    if not path.exists():
        (model, preprocess), items, frames = open_clip_model(), load_dataset(source).items, []
        for item in items:
            pictures = map(Image.fromarray, read_frames(item.path, square_pixels=square).pixels)
            frames.append(model.encode_image(torch.stack(list(map(preprocess, pictures)))))
        captions = [caption for item in items for caption in item.captions]
        texts = model.encode_text(open_clip.tokenize(captions or [""]))[: len(captions)]
        np.savez(path, frames=torch.stack(frames), texts=texts)
    return np.load(path)


def worst(values: np.ndarray, expected: np.ndarray, bound: float) -> str:
    cosines = (unit_length(values) * unit_length(expected)).sum(-1)
    return f"{cosines.min():.5f} ({(cosines < bound).sum()} of {cosines.size:,} below {bound})"


def recalls(metrics: dict[str, float]) -> str:
    return " / ".join(str(metrics[f"R@{k}"]) for k in (1, 5, 10))


def compare(name: str, precision: str, store: Path) -> None:
    (source, square), expected = INPUTS[name](), reference(name)
    settings = {"clip.square_pixels": square, "clip.precision": precision}
    settings["clip_text.precision"], bound = precision, {"faithful": 0.999, "fast": 0.99}[precision]
    featcache.extract(source, store, recipe="zero-shot", settings=settings, progress=False)
    data = featcache.open(store)
    cells = [worst(data["clip"].take(data.ids), expected["frames"], bound), "", "", ""]
    if len(data.items.captions):
        videos = unit_length(unit_length(expected["frames"]).mean(axis=1))
        scores, owners = unit_length(expected["texts"]) @ videos.T, data.items.owners("captions")
        ranks, _ = retrieval_ranks(lambda t, v: scores[t, v].copy(), owners, len(videos))
        cells[1] = worst(np.concatenate(data["clip_text"].take(data.ids)), expected["texts"], bound)
        cells[2:] = recalls(evaluate("zero-shot", store).t2v), recalls(rank_metrics(ranks))
    harness.row(name, f"`{precision}`", *cells)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--inputs", nargs="+", choices=INPUTS, default=list(INPUTS))
    parser.add_argument("--precisions", nargs="+", default=["faithful", "fast"])
    given = parser.parse_args()
    columns = "Worst frame", "Worst caption", "R@1 / 5 / 10", "With open_clip"
    harness.header("Input", "Precision", *columns)
    with harness.scratch() as scratch:
        for name in given.inputs:
            for precision in given.precisions:
                compare(name, precision, scratch / f"{name}-{precision}")


if __name__ == "__main__":
    main()
