"""Does training on a few clips help or harm? Real CLIP, 170 MSR-VTT clips to train on, 80 to test.

python -m benchmarks.training_quality [METHOD ...]
"""

import statistics
import sys

import featcache
from benchmarks.harness import WORK, data, header, row, scratch
from featcache.eval import evaluate
from featcache.train import train

SEEDS = (0, 1, 2)
SILENT = {"sound": False, "speech": False}  # these clips have no audio track
METHODS = {
    "clip4clip": ("clip4clip", {}),
    "clip4clip-mean": ("clip4clip", {"pooling": "mean"}),
    "avigate": ("avigate", {"sound": False}),
    "save": ("save", SILENT),
    "eaglenet": ("eaglenet", {}),
}


def msrvtt_store():
    store, manifest = WORK / "msrvtt-store", data("msrvtt-1ka/captions-all20.csv")
    featcache.extract(manifest, store, recipe="clip4clip", name="msrvtt", progress=False)
    return store


def recalls(method, settings, store, name):
    """Text-to-video R@1 on the test split for each seed: at the chosen epoch, and at the last."""
    found = []
    for seed in SEEDS:
        with scratch() as out:
            result = train(method, store, out, settings=settings | {"seed": seed}, name=name)
            best, last = (evaluate(out, store, epoch=e).t2v["R@1"] for e in ("best", "last"))
        found.append((best, last, result.best_epoch))
    best, last, epochs = zip(*found, strict=True)
    spreads = (f"{statistics.fmean(x):.1f} ({min(x):.1f} to {max(x):.1f})" for x in (best, last))
    return *spreads, ", ".join(map(str, epochs))


def main():
    store = msrvtt_store()
    header("Method", "R@1 at the chosen epoch", "At the last", "Chosen epochs")
    row("zero-shot", evaluate("zero-shot", store, name="msrvtt").t2v["R@1"], "", "")
    for label in sys.argv[1:] or METHODS:
        row(label, *recalls(*METHODS[label], store, "msrvtt"))


if __name__ == "__main__":
    main()
