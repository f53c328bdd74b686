"""What the whole CoVR-R path retrieves with a small real model, on queries made from MSR-VTT.

Each clip is the reference for the next, and the edit is that clip's caption. This shows that
descriptions and pooling carry meaning; it is no CoVR benchmark, whose edits imply their targets.
"""

import csv
import sys

import featcache
from benchmarks.harness import WORK, data, header, row
from featcache.eval.covr import evaluate_covr

MODEL, CLIPS = "HuggingFaceTB/SmolVLM2-256M-Video-Instruct", 16


def main(strategies):
    media, folder = data("msrvtt-1ka"), WORK / "covr"
    with open(media / "captions.csv", newline="") as file:
        clips = list(csv.DictReader(file))[:CLIPS]
    folder.mkdir(parents=True, exist_ok=True)
    with open(folder / "queries.csv", "w", newline="") as file:
        table = csv.writer(file)
        table.writerow(["id", "path", "text", "target_id"])
        for reference, target in zip([clips[-1], *clips[:-1]], clips, strict=True):
            name, edit = target["id"], f"Change it so that it shows this: {target['caption']}"
            table.writerow([name, f"{name}.mp4", "", ""])
            table.writerow([f"to {name}", f"{reference['id']}.mp4", edit, name])
    header("Strategy", "Pooling", "R@1", "R@5", "R@10", "Traces not in slots")
    row("chance", "", *(f"{100 * k / (CLIPS - 1):.1f}" for k in (1, 5, 10)), "")
    for strategy in strategies:
        for pooling in ("classes", "released", "mean", "max", "last"):
            settings = {
                "qwen_caption": {"model": MODEL, "max_frames": 2, "max_new_tokens": 64},
                "covr_query": {"strategy": strategy, "max_trace_tokens": 96},
                "covr_gallery_vector": {"pooling": pooling},
            }
            options = {"recipe": "covr-r", "media": media, "settings": settings, "progress": False}
            featcache.extract(folder / "queries.csv", folder / "store", **options)
            result = evaluate_covr(featcache.open(folder / "store"))
            recalls = (f"{result.recall[f'R@{k}']:.1f}" for k in (1, 5, 10))
            row(strategy, pooling, *recalls, result.unstructured_traces)


if __name__ == "__main__":
    main(sys.argv[1:] or ["direct", "reason"])
