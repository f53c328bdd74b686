"""Peak memory against the size of the job."""

import wave
from pathlib import Path

import numpy as np

from benchmarks import harness
from benchmarks.harness import FEATCACHE
from featcache.media import read_audio


def write_talk(folder: Path, minutes: int) -> Path:
    """A real sentence every 40 seconds, in quiet noise."""
    block = np.random.default_rng(0).normal(0, 0.003, 40 * 16000)
    sentence = read_audio(harness.data("demo/nasa_13013.mp4")).samples
    block[: len(sentence)] += sentence
    folder.mkdir()
    with wave.open(str(folder / "talk.wav"), "wb") as file:
        file.setparams((1, 2, 16000, 0, "NONE", ""))
        for _ in range(minutes * 60 // 40):
            file.writeframes((block * 32767).astype("<i2").tobytes())
    return folder


def main() -> None:
    clips = sorted(harness.data("msrvtt-1ka").glob("*.mp4"))
    with harness.scratch() as scratch:

        def extract(folder: Path, *options: str) -> list[object]:
            return [*FEATCACHE, "extract", folder, "--store", f"{folder}.store", *options]

        harness.header("Job", "Peak PSS, all processes")
        for count in (50, len(clips)):
            command = extract(
                harness.copy_into(scratch / str(count), clips[:count]), "--features", "clip"
            )
            harness.row(f"CLIP, {count} clips", f"{harness.peak_bytes(*command) / 1e9:.2f} GB")

        whisper = ["--features", "whisper", "--set", "whisper.model=base"]
        for minutes in (10, 180):
            peak = harness.peak_bytes(
                *extract(write_talk(scratch / f"{minutes}m", minutes), *whisper)
            )
            harness.row(f"Whisper base, {minutes} minutes", f"{peak / 1e9:.2f} GB")


if __name__ == "__main__":
    main()
