"""Whisper base on 56 real files: featcache against faster-whisper, from files to text."""

import argparse
import csv
import json
import re
from pathlib import Path

import av
import jiwer

import featcache
from benchmarks import harness
from benchmarks.harness import FEATCACHE, PEER_PYTHON, PEERS, WORK

MODEL = WORK / "whisper-base-ct2"
MODES = ("plain", "batched", "plain with workers", "batched with workers")  # a worker a core
CONVERT = (
    "import sys; from ctranslate2.converters import TransformersConverter as C; "
    "C('openai/whisper-base', copy_files=['tokenizer.json', 'preprocessor_config.json'])"
    ".convert(sys.argv[1])"
)


def has_sound(path: Path) -> bool:
    with av.open(path) as container:
        return bool(container.streams.audio)


def word_errors(texts: dict[str, str]) -> float:
    """Percent, on LibriSpeech, ignoring case and punctuation."""
    with harness.data("librispeech/transcripts.csv").open() as file:
        truth = {f"{row['id']}.flac": row["text"] for row in csv.DictReader(file)}
    heard = [" ".join(re.findall(r"[\w']+", texts[name].lower())) for name in truth]
    return 100 * jiwer.wer(list(truth.values()), heard)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--no-peers", action="store_true")
    modes = () if parser.parse_args().no_peers else MODES
    clips = [
        *harness.data("msrvtt-sound").glob("*.mp4"),
        *harness.data("audiocaps-video").glob("*.mp4"),
    ]
    non_speech = list(harness.data("esc10").glob("1-*.ogg"))
    files = [*filter(has_sound, clips), *harness.data("librispeech").glob("*.flac"), *non_speech]
    if modes and not MODEL.exists():
        harness.seconds(PEER_PYTHON, "-c", CONVERT, MODEL)

    def report(tool: str, seconds: float, texts: dict[str, str]) -> None:
        invented = sum(bool(texts[path.name]) for path in non_speech)
        harness.row(
            tool,
            f"{seconds:.1f} s",
            f"{seconds / ours:.1f}x",
            f"{word_errors(texts):.1f} %",
            invented,
        )

    harness.header(
        f"{len(files)} files",
        "Time",
        "Against featcache",
        "Word errors",
        "Non-speech files given text",
    )
    with harness.scratch() as scratch:
        folder, store, out = (
            harness.copy_into(scratch / "files", files),
            scratch / "store",
            scratch / "out.json",
        )
        options = ["--features", "whisper", "--set", "whisper.model=base"]
        ours = harness.seconds(*FEATCACHE, "extract", folder, "--store", store, *options)
        data = featcache.open(store)
        report(
            "featcache",
            ours,
            {i: data["whisper"][i].text if i in data["whisper"] else "" for i in data.ids},
        )
        for mode in modes:
            seconds = harness.seconds(
                PEER_PYTHON, PEERS / "faster_whisper_asr.py", folder, MODEL, mode, out
            )
            report(f"faster-whisper, {mode}", seconds, json.loads(out.read_text()))


if __name__ == "__main__":
    main()
