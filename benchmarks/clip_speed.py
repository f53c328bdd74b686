"""Twelve CLIP frames a clip: featcache, Daft and Pixeltable, from files to stored embeddings.

"A clip" is the time that each clip adds beyond a run on two. `--no-bf16` limits every library to
AVX2, as on a CPU without bfloat16.
"""

import argparse
import os
import statistics
from pathlib import Path

from benchmarks import harness
from benchmarks.footage import clips_720p
from benchmarks.harness import FEATCACHE, PEER_PYTHON, PEERS, WORK

MODEL = WORK / "clip-transformers"
AVX2 = {
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "ATEN_CPU_CAPABILITY": "avx2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
}
INPUTS = {
    "msrvtt": lambda: sorted(harness.data("msrvtt-1ka").glob("*.mp4")),
    "720p-gop60": lambda: clips_720p(60),
    "720p-gop250": lambda: clips_720p(250),
}
TOOLS = {
    "featcache": lambda clips, out: [
        *FEATCACHE,
        "extract",
        clips,
        "--store",
        out,
        "--features",
        "clip",
    ],
    "daft": lambda clips, out: [PEER_PYTHON, PEERS / "daft_clip.py", clips, MODEL, out],
    "pixeltable": lambda clips, out: [PEER_PYTHON, PEERS / "pixeltable_clip.py", clips, MODEL, out],
}


def run(tool: str, files: list[Path]) -> float:
    with harness.scratch() as folder:
        clips = harness.copy_into(folder / "clips", files)
        return harness.seconds(*TOOLS[tool](clips, folder / "out"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--inputs", nargs="+", choices=INPUTS, default=list(INPUTS))
    parser.add_argument("--peers", nargs="*", choices=list(TOOLS)[1:], default=list(TOOLS)[1:])
    parser.add_argument("--clips", type=int, help="use only this many of each input")
    parser.add_argument("--no-bf16", action="store_true")
    arguments = parser.parse_args()
    inputs = {name: INPUTS[name]()[: arguments.clips] for name in arguments.inputs}
    if not MODEL.exists():
        harness.seconds(PEER_PYTHON, PEERS / "clip_for_transformers.py", MODEL)
    if arguments.no_bf16:
        os.environ.update(AVX2)

    harness.header("input", "tool", "two clips", "all clips", "a clip", "against featcache")
    for name, files in inputs.items():
        # featcache's run is short, so it goes before and after each peer's and its median counts.
        order = ["featcache", *(tool for peer in arguments.peers for tool in (peer, "featcache"))]
        wholes: dict[str, list[float]] = {}
        for tool in order:
            wholes.setdefault(tool, []).append(run(tool, files))
        per_clip = {}
        for tool, seconds in wholes.items():
            start = min(run(tool, files[:2]) for _ in range(2))
            per_clip[tool] = (statistics.median(seconds) - start) / (len(files) - 2)
            harness.row(
                f"{name} ({len(files)})",
                tool,
                f"{start:.1f} s",
                ", ".join(f"{each:.1f} s" for each in seconds),
                f"{1000 * per_clip[tool]:.0f} ms",
                f"{per_clip[tool] / per_clip['featcache']:.2f}x",
            )


if __name__ == "__main__":
    main()
