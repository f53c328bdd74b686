"""Every command but extract and train, on the command line and from Python, small and large.

    python -m benchmarks.commands [small] [large] [hdf5] [search]

The small store has real CLIP features of 250 clips and their captions. The large ones have random
vectors of one frame each, with a thousand near copies. A floor is the bytes that must be read, over
the rate of memory, and those that must be written, over the disk's. Times are of one run.
"""

import os
import shutil
import statistics
import sys
import timeit
from pathlib import Path

import numpy as np

import featcache
from benchmarks import floors, harness
from benchmarks.harness import FEATCACHE, WORK, duration
from benchmarks.synthetic import named_store
from benchmarks.training_quality import msrvtt_store
from featcache.eval import evaluate
from featcache.features.durable import remove
from featcache.features.pooling import POOLED, pooled_field
from featcache.features.status import store_status
from featcache.search import search
from featcache.search.encoders import text_vector

COPIES = 1000


def large_store(count: int, backend: str) -> Path:
    """Kept between runs."""
    path, random = WORK / f"commands-{count}-{backend}", np.random.default_rng(0)
    if (path / "datasets").exists():
        return path
    spec, common = featcache.open(msrvtt_store(), "msrvtt")["clip"].spec, random.normal(size=512)

    def rows():
        for _ in range(count // 1000):
            frames = random.standard_normal((1000, 1, 512), "f4") + common.astype("f4")
            for at in range(0, 2 * COPIES * 1000 // count, 2):  # a cosine of about 0.98
                frames[at + 1] = frames[at] + 0.28 * random.standard_normal(512)
            for each in frames.astype("f2"):
                yield {"values": each, "times_seconds": np.zeros(1), POOLED: pooled_field(each)}

    features = {"clip": (spec, rows().__next__)}
    return named_store(path, count, features, segments=count // 20_000, backend=backend)


def size_of(path: Path) -> int:
    return sum(each.stat().st_size for each in (path, *path.rglob("*")) if each.is_file())


def jobs(store: Path, out: Path, captioned: bool):
    """For each command: its words, its call, and the bytes that it must read and write."""
    whole, data = size_of(store), featcache.open(store)
    index = whole - sum(size_of(each) for each in store.glob("features/*/seg"))
    pooled = 2048 * len(data)
    yield ["status"], lambda: store_status(store), lambda: (index, 0)
    yield ["search", "a dog"], lambda: search("a dog", store), lambda: (index + pooled, 0)
    if captioned:
        yield ["evaluate", "zero-shot"], lambda: evaluate("zero-shot", store), lambda: (whole, 0)
    page = out / "report.html"
    yield (
        ["report", "--out", page],
        lambda: featcache.report(store, page),
        lambda: (index + pooled, 0),
    )
    yield ["verify"], lambda: featcache.verify(store), lambda: (whole, 0)
    for file in (out / f"all.{suffix}" for suffix in ("h5", "zarr", "parquet")):
        yield (
            ["export", "--out", file],
            lambda file=file: featcache.export(store, file),
            lambda file=file: (whole, size_of(file)),
        )
    given = out / "all.h5", store, "theirs"
    yield (
        ["import", given[0], "--feature", "theirs", "--key", "clip"],
        lambda: featcache.import_features(*given, key="clip"),
        lambda: (size_of(store) - whole,) * 2,
    )
    before = size_of(store)
    yield ["compact"], lambda: featcache.compact(store), lambda: (size_of(store) - before,) * 2
    words = ["gc", "--delete", "--grace", "0"]
    yield words, lambda: featcache.gc(store, delete=True, grace_seconds=0), lambda: (index, 0)


def each_command(original: Path, captioned: bool, way: str) -> dict[str, tuple[float, float]]:
    """Seconds and floors, on a copy of the store."""
    times = {}
    with harness.scratch() as folder:
        store = shutil.copytree(original, folder / "store", copy_function=os.link)
        for words, call, amounts in jobs(store, folder, captioned):
            if way == "command":
                seconds = harness.seconds(*FEATCACHE, *words, "--store", store)
            else:
                seconds = timeit.timeit(call, number=1)
            read, written = amounts()
            label = f"`{words[0]}`" + f" to {Path(words[-1]).suffix}" * (words[0] == "export")
            times[label] = seconds, read / floors.read_rate() + written / floors.write_rate()
            if words[0] == "export" and Path(words[-1]).suffix != ".h5":
                remove(words[-1])
    return times


def small() -> None:
    store, manifest = WORK / "commands-small", harness.data("msrvtt-1ka/captions-all20.csv")
    featcache.extract(manifest, store, recipe="clip4clip", name="msrvtt", progress=False)
    each_command(store, True, "call")  # so that no import is timed
    commands, calls = (each_command(store, True, way) for way in ("command", "call"))
    harness.header("250 clips, 5,000 captions", "The command", "The call, once imported")
    harness.row("`--help`", duration(harness.seconds(*FEATCACHE, "--help")), "")
    job = [manifest, "--store", store, "--recipe", "clip4clip", "--name", "msrvtt"]
    for name, label in (("plan", "`plan`"), ("extract", "`extract`, with nothing to do")):
        call = getattr(featcache, name)
        seconds = timeit.timeit(
            lambda c=call: c(manifest, store, recipe="clip4clip", name="msrvtt"), number=1
        )
        harness.row(label, duration(harness.seconds(*FEATCACHE, name, *job)), duration(seconds))
    for label, (seconds, _) in commands.items():
        harness.row(label, duration(seconds), duration(calls[label][0]))


def large(count: int, backend: str) -> None:
    store = large_store(count, backend)
    size_of(store), featcache.verify(store)  # into the page cache
    times = each_command(store, False, "command")
    harness.header(
        f"{count:,} clips in {backend}, {size_of(store) / 1e9:.1f} GB", "The command", "Floor"
    )
    for label, (seconds, floor) in times.items():
        harness.row(label, duration(seconds), duration(floor))
    with harness.scratch() as folder:
        result = featcache.report(store, folder / "report.html")
    found = f"{result.duplicates['near']['pairs']:,} of the {COPIES:,} near copies"
    print(f"\nThe report takes {result.size_bytes / 1e6:.1f} MB, and finds {found}.")


def exact_search() -> None:
    def median(call) -> float:
        return statistics.median(timeit.timeit(lambda n=n: call(n), number=1) for n in range(15))

    data = featcache.open(large_store(10**6, "zarr"))
    vectors = np.concatenate([each.array(POOLED) for each in data["clip"].rows.segments])
    vector, hits = text_vector(data["clip"].spec, "a dog"), search("a dog", data)
    assert [hit.id for hit in hits] == [f"{n}" for n in np.argsort(-(vectors @ vector))[:10]]
    bare = median(lambda _: vectors @ vector)
    harness.header("The top 10 of a million, in an open snapshot", "Time", "Over a bare product")
    for label, seconds in {
        "With the text already encoded": median(lambda _: search("a dog", data)),
        "With a new text": median(lambda n: search(f"{n} dogs run", data)),
    }.items():
        harness.row(label, duration(seconds), f"{seconds / bare:.2f}x")


PARTS = {
    "small": small,
    "large": lambda: large(10**6, "zarr"),
    "hdf5": lambda: large(10**5, "hdf5"),
    "search": exact_search,
}

if __name__ == "__main__":
    for part in sys.argv[1:] or PARTS:
        PARTS[part]()
