"""Each teacher, from files or captions to stored values, against its library's documented usage.

    python -m benchmarks.teacher_speed [TEACHER ...]

An item's time is what it adds beyond a small first run, so neither side pays for start-up.
Each side has the faster of two tries.
"""

import csv
import json
import subprocess
import sys
import timeit

import featcache
from benchmarks import floors, true_size
from benchmarks.harness import FEATCACHE, copy_into, data, duration, header, row, scratch
from featcache.teachers import teacher_of

# The items of our small run, of our large run, and of the baseline.
SIZES = {
    "ViT-B-16": (2, 16, 3),
    "ViT-L-14": (1, 5, 1),
    "ast": (4, 24, 4),
    "clap": (7, 140, 21),
    "imagebind_audio": (7, 63, 7),
    "imagebind_video": (1, 3, 1),
    "clip_text": (300, 4500, 150),
    "clap_text": (300, 4500, 200),
}


WITH_INTEGERS = ("ViT-B-16", "ViT-L-14", "ast", "imagebind_audio", "imagebind_video")


def feature(teacher):
    return "clip" if teacher.startswith("ViT") else teacher


def inputs(teacher, count):
    if not teacher.endswith("_text"):
        return true_size.clips(count)
    with data("msrvtt-1ka/captions-all20.csv").open(encoding="utf-8") as file:
        captions = list(dict.fromkeys(each["caption"] for each in csv.DictReader(file)))
    return captions[:: max(1, len(captions) // count)][:count]


def ours(teacher, count, precision):
    """Seconds after loading, the number of values, and the operations of the model for each."""
    name = feature(teacher)
    with scratch() as folder:
        if teacher.endswith("_text"):
            source = folder / "captions.jsonl"
            source.write_text(json.dumps({"id": "x", "caption": inputs(teacher, count)}))
        else:
            source = copy_into(folder / "clips", inputs(teacher, count))
        options = ["--store", folder / "store", "--features", name, "--json"]
        options += ["--set", f"{name}.model={true_size.model(teacher)}"]
        options += ["--set", f"{name}.precision={precision}"]
        done = subprocess.run(
            [*FEATCACHE, "extract", source, *options], capture_output=True, check=True
        )
        spec = featcache.open(folder / "store")[name].spec
    assert b"; using " not in done.stderr, done.stderr
    summary = json.loads(done.stdout)
    seconds = summary["seconds"]["total"] - summary["seconds"]["loading"]
    flops = teacher_of(spec).cost(spec.weights, 10).flops / (3 if name == "clap" else 1)
    return seconds, summary["features"][name]["computed"], flops


def each(teacher, precision):
    """A slow small run, as the first one is, would flatter us."""
    few, many = (
        min(ours(teacher, count, precision) for _ in range(2)) for count in SIZES[teacher][:2]
    )
    return (many[0] - few[0]) / (many[1] - few[1]), many[2]


def documented(teacher, count):
    import torch

    from benchmarks.peers import documented

    run, items = (
        getattr(documented, feature(teacher))(true_size.model(teacher)),
        inputs(teacher, count),
    )
    with torch.inference_mode():
        rounds = timeit.repeat(lambda: [run(item) for item in items], number=1, repeat=2)
    return min(rounds) / len(items)


def main():
    header("Teacher", "featcache", "Documented usage", "Ratio", "Over the floor", "With `fast`")
    for teacher in sys.argv[1:] or SIZES:
        (seconds, flops), theirs = each(teacher, "faithful"), documented(teacher, SIZES[teacher][2])
        ratios = f"{theirs / seconds:.1f}x", f"{seconds * floors.matrix_flops() / flops:.1f}x"
        fast = duration(each(teacher, "fast")[0]) if teacher in WITH_INTEGERS else ""
        row(f"`{teacher}`", duration(seconds), duration(theirs), *ratios, fast)


if __name__ == "__main__":
    main()
