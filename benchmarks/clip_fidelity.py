"""The default CLIP path against open_clip's float32 path, and zero-shot recall, on real clips."""

import numpy as np
import open_clip
import torch
from PIL import Image

import featcache
from benchmarks import harness
from featcache.eval.retrieval import rank_metrics, retrieval_ranks
from featcache.eval.zero_shot import evaluate_zero_shot
from featcache.features.values import unit_length
from featcache.media import read_frames

NAME = "ViT-B-32-quickgelu"


def worst_cosine(values: np.ndarray, reference: np.ndarray) -> str:
    return f"{(unit_length(values) * unit_length(reference)).sum(-1).min():.5f}"


@torch.inference_mode()
def main() -> None:
    manifest = harness.data("msrvtt-1ka/captions.csv")
    model, _, preprocess = open_clip.create_model_and_transforms(NAME, pretrained="openai")
    model.eval()
    harness.header(
        "pixels", "worst frame", "worst caption", "R@1 / 5 / 10", "open_clip R@1 / 5 / 10"
    )
    for square in (True, False):
        with harness.scratch() as store:
            settings = {"clip.square_pixels": square}
            featcache.extract(
                manifest, store, recipe="zero-shot", settings=settings, progress=False
            )
            data = featcache.open(store)
            frames, texts = (
                data["clip"].take(data.ids),
                np.concatenate(data["clip_text"].take(data.ids)),
            )
            ours = evaluate_zero_shot(data).t2v
            items = [data.item(item_id) for item_id in data.ids]
        expected = []
        for item in items:
            pictures = map(Image.fromarray, read_frames(item.path, square_pixels=square).pixels)
            expected.append(
                model.encode_image(torch.stack(list(map(preprocess, pictures)))).numpy()
            )
        expected_texts = model.encode_text(
            open_clip.tokenize([i.captions[0] for i in items])
        ).numpy()
        videos = unit_length(unit_length(np.stack(expected)).mean(axis=1))
        ranks, _ = retrieval_ranks(unit_length(expected_texts), videos, np.arange(len(items)))
        harness.row(
            "square (default)" if square else "as stored",
            worst_cosine(frames, np.stack(expected)),
            worst_cosine(texts, expected_texts),
            *(
                " / ".join(str(m[f"R@{k}"]) for k in (1, 5, 10))
                for m in (ours, rank_metrics(ranks))
            ),
        )


if __name__ == "__main__":
    main()
