"""Features of a user's own, for workers to run."""

import os
import signal
import time
from pathlib import Path

import featcache


@featcache.feature(frames=1)
class Colour:
    """Notes each load in `log`, a path from the working folder."""

    def __init__(self, log="loads", scale=1.0):
        self.scale = scale
        Path(log).mkdir(exist_ok=True)
        Path(log, f"{os.getpid()}-{time.time_ns()}").touch()

    def __call__(self, sample):
        return self.scale * sample.frames.mean((0, 1, 2))


@featcache.feature(captions=True, features="Colour")
def mixed(sample):
    return sample.features["Colour"] * len(sample.caption)


@featcache.feature(captions=True, batch_size=1)
def length(samples, seconds=0.0, offset=0):
    (sample,) = samples
    if "MARKS" in os.environ:
        Path(os.environ["MARKS"], sample.caption).touch()
    time.sleep(seconds)
    if sample.caption == "poison":
        os.kill(os.getpid(), signal.SIGKILL)
    if sample.caption == os.environ.get("FAIL_AT", "bug"):
        raise ZeroDivisionError
    return [len(sample.caption) + offset]


@featcache.feature(features="length")
def doubled(sample):
    return 2 * sample.features["length"]
