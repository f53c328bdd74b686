"""Features that cost next to nothing, so that only the work around them is timed."""

import os
import time
from pathlib import Path

import featcache


@featcache.feature(audio=8000, batch_size=256)
def ends(samples: list[featcache.Sample]) -> list[object]:
    return [sample.audio[:8] for sample in samples]


@featcache.feature(captions=True, batch_size=256)
def length(samples: list[featcache.Sample]) -> list[int]:
    return [len(sample.caption or "") for sample in samples]


@featcache.feature(audio=8000, batch_size=1)
class Sleeper:
    """A simulated GPU: it sleeps in proportion to a clip's length, and logs from when to when."""

    def __init__(self, log: str, share: float) -> None:
        self._log, self._share = Path(log, str(os.getpid())).open("w", buffering=1), share  # noqa: SIM115

    def __call__(self, samples: list[featcache.Sample]) -> list[int]:
        started = time.time()
        time.sleep(self._share * len(samples[0].audio) / 8000)
        print(started, time.time(), file=self._log)
        return [len(samples[0].audio)]
