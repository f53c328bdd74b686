"""A store of many items: opening it, shuffled batches, upkeep, and its number of files.

python -m benchmarks.store_scale [--items 100000,1000000] [--shape 512] [--backend zarr]

Rows go through `FeatureWriter` in commits of 10,000, in another order than the dataset's. Times are
the best of five with a warm page cache, but for those of upkeep and export, which run once.
"""

import argparse
import math
import time
import timeit
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq

import featcache
from benchmarks.harness import FEATCACHE, header, peak_bytes, row, scratch
from featcache.datasets import Item
from featcache.features.catalog import DatasetHistory, Entry
from featcache.features.fingerprints import text_fingerprint
from featcache.features.items import ItemTable
from featcache.features.leases import unpin
from featcache.features.outcomes import OK
from featcache.features.spec import FeatureSpec
from featcache.features.store import Store
from featcache.features.upkeep.compact import compact
from featcache.features.upkeep.gc import gc
from featcache.features.upkeep.verify import verify
from featcache.features.writer import FeatureWriter, Row

COMMIT_ROWS, BATCH = 10_000, 128


def best(call: Callable[[], object], repeat: int = 5) -> float:
    return min(timeit.repeat(call, number=1, repeat=repeat))


def build(store: Store, values: np.ndarray, backend: str) -> list[str]:
    ids = [f"part{n % 997}/{text_fingerprint(str(-n)).hex()[:11]}.mp4" for n in range(len(values))]
    keys = list(map(text_fingerprint, ids))
    spec = FeatureSpec(teacher="random", versions={}, settings={})
    store.create()
    writer = FeatureWriter(store, spec, backend)
    for done, n in enumerate(np.random.default_rng(0).permutation(len(ids)).tolist(), 1):
        writer.add(Row(keys[n], OK, {"values": values[n]}))
        if done % COMMIT_ROWS == 0 or done == len(ids):
            writer.commit()
    history = DatasetHistory(store, "many")
    table = history.save_table(ItemTable.of([Item(each, f"/data/{each}") for each in ids], keys))
    bindings = {"f": spec}
    history.add(
        Entry(dataset="many", source="", table=table, recipe=None, bindings=bindings, complete=True)
    )
    return ids


def measure(folder: Path, count: int, shape: tuple[int, ...], backend: str, export: bool) -> None:
    chance, store = np.random.default_rng(1), Store.at(folder / "store")
    with (folder / "plain").open("wb") as file:
        for first in range(0, count, COMMIT_ROWS):
            size = min(COMMIT_ROWS, count - first) * math.prod(shape)
            chance.integers(0, 2**14, size, np.uint16).tofile(file)
    plain = np.memmap(folder / "plain", np.float16, "r", shape=(count, *shape))
    ids = build(store, np.asarray(plain), backend)
    batches = chance.integers(0, count, (200, BATCH))
    batch_ids = [ids[n] for n in batches[0]]

    def report(work: str, ours: float, baseline: float, unit: str = "ms") -> None:
        scale = {"ms": 1e3, "µs": 1e6 / len(batches)}[unit]
        times = (f"{each * scale:,.1f} {unit}" for each in (ours, baseline))
        row(f"{count:,}", work, *times, f"{ours / baseline:.2f}x")

    def open_and_read() -> np.ndarray:
        return featcache.open(store.root)["f"].take(batch_ids)

    def read_batches() -> tuple[float, float, float]:
        feature = featcache.open(store.root)["f"]
        feature.gather(batches[0])
        first = best(lambda: [len(feature.gather(batch)) for batch in batches], 1)
        steady = best(lambda: [len(feature.gather(batch)) for batch in batches], 15)
        return first, steady, best(lambda: [len(plain[batch]) for batch in batches], 15)

    scattered, scattered_batches = best(open_and_read), read_batches()
    unpin(store.root, all=True, lease=True)
    upkeep = {
        "compact": best(lambda: compact(store.root), 1),
        "gc": best(lambda: gc(store.root, delete=True, grace_seconds=0), 1),
        "verify": best(lambda: verify(store.root), 1),
    }
    files = sum(path.is_file() for path in store.root.rglob("*"))
    assert np.array_equal(open_and_read(), plain[batches[0]])
    (index,) = store.root.glob("features/*/log/*.parquet")
    baseline = best(lambda: pq.read_table(index))
    report("open and one batch, against read_table of the index", best(open_and_read), baseline)
    report("the same before compact", scattered, baseline)
    report(
        "open and look up every item, as a loader does",
        best(lambda: featcache.open(store.root)["f"].rows),
        baseline,
    )
    first, steady, memmap = read_batches()
    report("a shuffled batch, against one memmap", steady, memmap, "µs")
    report("the same before compact", *scattered_batches[1:], "µs")
    report("the same while rows are first checked", first, memmap, "µs")
    row(
        f"{count:,}",
        "files after compact and gc",
        files,
        "",
        f"{1000 * files / count:.2f} per 1,000",
    )
    for name, seconds in upkeep.items():
        row(f"{count:,}", name, f"{seconds:.2f} s", "", "")
    for suffix in (".zarr", ".h5", ".parquet") if export else ():
        started, out = time.perf_counter(), folder / f"out{suffix}"
        peak = peak_bytes(*FEATCACHE, "export", "--store", store.root, "--out", out)
        row(
            f"{count:,}",
            f"export {suffix}",
            f"{time.perf_counter() - started:.1f} s",
            "",
            f"{peak / 1e6:,.0f} MB",
        )


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--items", default="100000,1000000")
    parser.add_argument("--shape", default="512", help="of a float16 row, such as 12,512")
    parser.add_argument("--backend", default="zarr")
    parser.add_argument("--export", action="store_true")
    options = parser.parse_args()
    shape = tuple(map(int, options.shape.split(",")))
    header("Items", "Work", "featcache", "Baseline", "Ratio")
    for count in map(int, options.items.split(",")):
        with scratch() as folder:
            measure(folder, count, shape, options.backend, options.export)


if __name__ == "__main__":
    main()
