"""Twelve CLIP frames a clip: featcache, Daft and Pixeltable, from files to stored embeddings.

A clip's time is what it adds to a run on two small ones. The peers get an even sample of the clips.
The floor is the model's products at the measured rate, and FFmpeg's time shared among the cores.
"""

import argparse
import functools
import os
import statistics
from pathlib import Path

from benchmarks import decode_speed, floors, footage, harness
from benchmarks.harness import FEATCACHE, PEER_PYTHON, PEERS, WORK, duration

MODEL = WORK / "clip-transformers"
CLIP_FLOPS = 12 * 8.8e9
AVX2 = {
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "ATEN_CPU_CAPABILITY": "avx2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
}
# The copies of each encode, and the number of clips for a peer.
KINDS = {
    "720p-gop60": (4, 20),
    "720p-gop250": (4, 20),
    "1080p": (6, 9),
    "720p-hevc": (11, 9),
    "1080p-hevc": (7, 9),
    "4k": (4, 4),
    "720p-vp9": (9, 9),
    "720p-av1": (11, 9),
    "one-hour": (8, 1),
    "one-second": (200, 30),
}


def command(tool: str, clips: Path, out: Path) -> list[object]:
    if tool in ("daft", "pixeltable"):
        return [PEER_PYTHON, PEERS / f"{tool}_clip.py", clips, MODEL, out]
    job = ["--features", "clip", "--set", f"clip.precision={tool}"]
    return [*FEATCACHE, "extract", clips, "--store", out, *job]


def whole(tool: str, files: list[Path]) -> float:
    with harness.scratch() as folder:
        clips = harness.copy_into(folder / "clips", files)
        return harness.seconds(*command(tool, clips, folder / "out"))


def msrvtt() -> list[Path]:
    return sorted(harness.data("msrvtt-1ka").glob("*.mp4"))


@functools.cache
def cold(tool: str) -> float:
    return statistics.median(whole(tool, msrvtt()[:2]) for _ in range(3))


def each(tool: str, files: list[Path]) -> float:
    """The two small clips go along, so that all of `cold` can be taken off."""
    two = [harness.WORK / f"first-{file.name}" for file in msrvtt()[-2:]]
    for copy, file in zip(two, msrvtt()[-2:], strict=True):
        copy.write_bytes(file.read_bytes() + b"\0\0\0\x08free")
    return (whole(tool, [*two, *files]) - cold(tool)) / len(files)


def sample(files: list[Path], count: int) -> list[Path]:
    """Footage is in the order of its copies, so its first files come from every source."""
    return files[:count] if files[0].is_relative_to(WORK) else files[:: len(files) // count][:count]


def floor(files: list[Path]) -> float:
    decoding = decode_speed.ours(list(map(str, files)))[1]
    return CLIP_FLOPS / floors.matrix_flops() + decoding / floors.CORES


def against_both(files: list[Path], peer_clips: int) -> None:
    """featcache runs before and after each peer, and its median counts."""
    times: dict[str, list[float]] = {}
    for tool in ("faithful", "fast", "daft", "fast", "faithful", "pixeltable", "faithful", "fast"):
        ours = tool in ("faithful", "fast")
        times.setdefault(tool, []).append(each(tool, files if ours else sample(files, peer_clips)))
    seconds = {tool: statistics.median(some) for tool, some in times.items()}
    best, least = min(seconds["daft"], seconds["pixeltable"]), floor(files[:20])
    names = {"faithful": "featcache", "fast": "featcache, `precision=fast`"}
    columns = (
        "A clip",
        "Against the faster peer",
        "Over the floor",
        "Two clips, cold",
        "Against Daft",
    )
    harness.header(f"{len(files)} MSR-VTT clips", *columns)
    for tool, spent in seconds.items():
        ratios = f"{best / spent:.1f}x", f"{spent / least:.1f}x"
        start = duration(cold(tool)), f"{cold('daft') / cold(tool):.2f}x"
        harness.row(names.get(tool, tool.title()), duration(spent), *ratios, *start)


def against_daft(names: list[str]) -> None:
    harness.header("Input", "Clips", "featcache", "Daft", "Ratio", "Over the floor")
    for name in names:
        files = footage.clips(name, KINDS[name][0])
        some = sample(files, KINDS[name][1])
        ours, theirs = each("faithful", files), each("daft", some)
        ratios = (
            f"{theirs / ours:.1f}x",
            f"{ours / floor(files[: footage.KINDS[name].sources]):.1f}x",
        )
        harness.row(name, len(files), duration(ours), duration(theirs), *ratios)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("inputs", nargs="*", help=f"msrvtt, kinds, avx2, or any of {list(KINDS)}")
    inputs = parser.parse_args().inputs or ["msrvtt", "kinds"]
    files = msrvtt()
    if not MODEL.exists():
        harness.seconds(PEER_PYTHON, PEERS / "clip_for_transformers.py", MODEL)
    if "avx2" in inputs:  # as on a CPU with neither bfloat16 nor VNNI
        os.environ.update(AVX2)
        theirs = each("daft", files[:60])
        harness.header("60 MSR-VTT clips, limited to AVX2", "featcache", "Daft", "Ratio")
        for precision in ("faithful", "fast"):
            ours = each(precision, files[:60])
            harness.row(f"`{precision}`", duration(ours), duration(theirs), f"{theirs / ours:.1f}x")
    if "msrvtt" in inputs:
        against_both(files[::2], 62)
    if kinds := [name for name in KINDS if name in inputs or "kinds" in inputs]:
        against_daft(kinds)


if __name__ == "__main__":
    main()
