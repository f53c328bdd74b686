"""Twelve RGB frames from a file, on one thread: featcache, and torchcodec at its best.

The floor is the time inside FFmpeg's decoder for just the packets that the frames depend on.
"""

import argparse
import json
import subprocess
import time
from unittest import mock

from benchmarks import footage, harness
from featcache.media.decode import decode
from featcache.media.requests import Frame, Request, Sampling
from featcache.media.source import Pass


def ours(paths: list[str]) -> tuple[float, float]:
    inside, plain = [0.0], Pass.decode

    def timed(self, packet):
        started = time.perf_counter()
        frames = plain(self, packet)
        inside[0] += time.perf_counter() - started
        return frames

    started = time.perf_counter()
    with mock.patch.object(Pass, "decode", timed):
        for path in paths:
            frames = [
                each for each in decode(Request(path, (Sampling(12),))) if type(each) is Frame
            ]
            assert sum(len(frame.place.indices) for frame in frames) == 12
    return (time.perf_counter() - started) / len(paths), inside[0] / len(paths)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    inputs = {name: lambda name=name: footage.clips(name)[:3] for name in footage.KINDS}
    inputs["msrvtt"] = lambda: sorted(harness.data("msrvtt-1ka").glob("*.mp4"))[:30]
    inputs["msvd-avi"] = lambda: sorted(harness.data("msvd").glob("*.avi"))
    inputs["webm"] = lambda: sorted(harness.data("demo").glob("*.webm"))
    parser.add_argument("--inputs", nargs="+", choices=inputs, default=list(inputs))
    parser.add_argument("--rounds", type=int, default=2)
    given = parser.parse_args()
    command = [harness.PEER_PYTHON, harness.PEERS / "torchcodec_frames.py"]
    harness.header("Input", "featcache", "torchcodec", "Its seek mode", "Ratio", "Over the floor")
    with subprocess.Popen(command, stdin=-1, stdout=-1, text=True, bufsize=1) as peer:
        for name in given.inputs:
            paths, own, theirs = list(map(str, inputs[name]())), [], []
            for _ in range(given.rounds):
                print(json.dumps(paths), file=peer.stdin)
                theirs += [(s, mode) for mode, s in json.loads(peer.stdout.readline()).items()]
                own.append(ours(paths))
            (seconds, floor), (peers, mode) = min(own), min(theirs)
            times = harness.duration(seconds), harness.duration(peers)
            harness.row(name, *times, mode, f"{peers / seconds:.2f}x", f"{seconds / floor:.1f}x")


if __name__ == "__main__":
    main()
