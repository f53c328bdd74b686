"""An exact top 10 over a million clips, against one bare product over the same pooled vectors.

The vectors are random, with one frame each to spare the disk; a search does not read frames. The
query goes through real CLIP.
"""

import statistics
import sys
import time

import numpy as np

import featcache
from benchmarks import harness
from benchmarks.synthetic import named_store
from benchmarks.training_quality import msrvtt_store
from featcache.features.pooling import POOLED, pooled_field
from featcache.search import search
from featcache.search.encoders import text_vector


def median_ms(call, repeats=15):
    times = []
    for number in range(repeats):
        started = time.perf_counter()
        call(number)
        times.append(time.perf_counter() - started)
    return 1000 * statistics.median(times)


def main(count=1_000_000):
    spec, random = featcache.open(msrvtt_store(), "msrvtt")["clip"].spec, np.random.default_rng(0)

    def row():
        frames = random.standard_normal((1, 512), "f4").astype("f2")
        return {"values": frames, "times_seconds": np.zeros(1), POOLED: pooled_field(frames)}

    with harness.scratch() as folder:
        data = featcache.open(
            named_store(folder / "store", count, {"clip": (spec, row)}, segments=50)
        )
        vectors = np.concatenate([each.array(POOLED) for each in data["clip"].rows.segments])
        vector, hits = text_vector(spec, "a dog"), search("a dog", data)
        assert [hit.id for hit in hits] == [f"{n}" for n in np.argsort(-(vectors @ vector))[:10]]
        bare = median_ms(lambda _: vectors @ vector)
        harness.header(f"{count:,} clips", "Time", "Over the bare product")
        for label, ms in {
            "The bare product": bare,
            "`search`, with the text already encoded": median_ms(lambda _: search("a dog", data)),
            "`search`, with a new text": median_ms(lambda n: search(f"{n} dogs run", data)),
            "The whole command": 1000
            * harness.seconds(*harness.FEATCACHE, "search", "a dog", "--store", data.store.root),
        }.items():
            harness.row(label, f"{ms:,.0f} ms", f"{ms / bare:.2f}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
