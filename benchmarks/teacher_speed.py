"""Each teacher, from files or captions to stored values, against its library's documented usage.

    python -m benchmarks.teacher_speed [TEACHER ...]

An item's time is what it adds beyond a small first run, so neither side pays for start-up.
"""

import csv
import json
import subprocess
import sys
import time

from benchmarks import true_size
from benchmarks.harness import FEATCACHE, copy_into, data, header, row, scratch

# The items of our small run, of our large run, and of the baseline.
SIZES = {
    "ast": (4, 32, 7),
    "clap": (7, 140, 21),
    "imagebind_audio": (7, 63, 14),
    "imagebind_video": (1, 4, 1),
    "clip_text": (300, 4500, 150),
    "clap_text": (300, 4500, 200),
}


def inputs(teacher, count):
    if not teacher.endswith("_text"):
        return true_size.clips(count)
    with data("msrvtt-1ka/captions-all20.csv").open(encoding="utf-8") as file:
        captions = list(dict.fromkeys(each["caption"] for each in csv.DictReader(file)))
    return captions[:: max(1, len(captions) // count)][:count]


def ours(teacher, count):
    """Seconds after loading, and the number of values."""
    with scratch() as folder:
        if teacher.endswith("_text"):
            source = folder / "captions.jsonl"
            source.write_text(json.dumps({"id": "x", "caption": inputs(teacher, count)}))
        else:
            source = copy_into(folder / "clips", inputs(teacher, count))
        model = f"{teacher}.model={true_size.model(teacher)}"
        options = ["--store", folder / "store", "--features", teacher, "--set", model, "--json"]
        done = subprocess.run(
            [*FEATCACHE, "extract", source, *options], capture_output=True, check=True
        )
    if b"using float32" in done.stderr:
        print(f"{teacher} fell back to float32.")
    summary = json.loads(done.stdout)
    seconds = summary["seconds"]["total"] - summary["seconds"]["loading"]
    return seconds, summary["features"][teacher]["computed"]


def documented(teacher, count):
    import torch

    from benchmarks.peers import documented

    run, items = getattr(documented, teacher)(true_size.model(teacher)), inputs(teacher, count)
    with torch.inference_mode():
        if count > 1:
            run(items[0])
        started = time.perf_counter()
        for item in items:
            run(item)
    return (time.perf_counter() - started) / len(items)


def main():
    header("Teacher", "featcache", "Documented usage", "Ratio")
    for teacher in sys.argv[1:] or SIZES:
        small, large, baseline = SIZES[teacher]
        (few_seconds, few), (many_seconds, many) = ours(teacher, small), ours(teacher, large)
        each, theirs = (many_seconds - few_seconds) / (many - few), documented(teacher, baseline)
        row(
            f"`{teacher}`",
            *(f"{1000 * s:,.1f} ms" for s in (each, theirs)),
            f"{theirs / each:.1f}x",
        )


if __name__ == "__main__":
    main()
