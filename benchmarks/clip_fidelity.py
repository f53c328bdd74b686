"""The default CLIP path against open_clip's float32 path, and zero-shot recall, on real clips."""

from pathlib import Path

import numpy as np
import open_clip
import torch
from PIL import Image

import featcache
from benchmarks import harness
from benchmarks.footage import clips_720p
from featcache.eval import evaluate
from featcache.eval.retrieval import rank_metrics, retrieval_ranks
from featcache.features.values import unit_length
from featcache.media import read_frames


def worst(values: np.ndarray, reference: np.ndarray) -> str:
    cosines = (unit_length(values) * unit_length(reference)).sum(-1)
    return f"{cosines.min():.5f} ({(cosines < 0.999).sum()} of {cosines.size} below 0.999)"


def recalls(metrics: dict[str, float]) -> str:
    return " / ".join(str(metrics[f"R@{k}"]) for k in (1, 5, 10))


def compare(label: str, source: Path, square: bool, store: Path, model, preprocess) -> None:
    settings = {"clip.square_pixels": square}
    featcache.extract(source, store, recipe="zero-shot", settings=settings, progress=False)
    data = featcache.open(store)
    items, frames = [data.item(item_id) for item_id in data.ids], []
    for item in items:
        pictures = map(Image.fromarray, read_frames(item.path, square_pixels=square).pixels)
        frames.append(model.encode_image(torch.stack(list(map(preprocess, pictures)))).numpy())
    cells = [worst(data["clip"].take(data.ids), np.stack(frames))]
    if data.items.captions:
        texts = model.encode_text(open_clip.tokenize(data.items.captions)).numpy()
        videos = unit_length(unit_length(np.stack(frames)).mean(axis=1))
        scores, owners = unit_length(texts) @ videos.T, data.items.owners("captions")
        ranks, _ = retrieval_ranks(lambda t, v: scores[t, v].copy(), owners, len(videos))
        cells.append(worst(np.concatenate(data["clip_text"].take(data.ids)), texts))
        cells += [recalls(evaluate("zero-shot", store).t2v), recalls(rank_metrics(ranks))]
    harness.row(label, *cells)


@torch.inference_mode()
def main() -> None:
    manifest = harness.data("msrvtt-1ka/captions.csv")
    model, _, preprocess = open_clip.create_model_and_transforms("ViT-B-32-quickgelu", "openai")
    harness.header("input", "worst frame", "worst caption", "R@1 / 5 / 10", "open_clip's")
    with harness.scratch() as scratch:
        hd = harness.copy_into(scratch / "hd", [c for c in clips_720p(60) if c.name[0] == "0"])
        inputs = [("msrvtt", manifest, True), ("msrvtt, pixels as stored", manifest, False)]
        for label, source, square in [*inputs, ("720p", hd, True)]:
            compare(label, source, square, scratch / label, model.eval(), preprocess)


if __name__ == "__main__":
    main()
