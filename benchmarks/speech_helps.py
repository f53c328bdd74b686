"""SAVE with and without its speech branch, on **synthetic** speech.

espeak-ng reads one caption onto each of 60 % of the MSR-VTT clips. That caption then leaves the
training data and the queries, and so does any copy of it. CLIP and Whisper are real.
"""

import csv
import random
import shutil
import subprocess

import ffmpeg

import featcache
from benchmarks.harness import WORK, data, header, row
from benchmarks.training_quality import SILENT, msrvtt_store, recalls
from featcache.eval import evaluate


def narrated():
    source, folder = data("msrvtt-1ka"), WORK / "narrated"
    if (manifest := folder / "narrated.csv").exists():
        return manifest
    folder.mkdir(parents=True, exist_ok=True)
    with (source / "captions-all20.csv").open(encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    chance, ids, spoken = random.Random(0), sorted({each["id"] for each in rows}), set()
    chosen = chance.sample(ids, round(0.6 * len(ids)))
    for item in ids:
        video, sound = (str(folder / f"{item}.mp4"), str(folder / "voice.wav"))
        if item not in chosen:
            shutil.copyfile(source / f"{item}.mp4", video)
            continue
        caption = chance.choice([each["caption"] for each in rows if each["id"] == item])
        spoken.add((item, caption))
        subprocess.run(["espeak-ng", "-s", "150", "-w", sound], input=caption.encode(), check=True)
        tracks = ffmpeg.input(str(source / f"{item}.mp4")).video, ffmpeg.input(sound).audio
        ffmpeg.output(*tracks, video, vcodec="copy").overwrite_output().run(quiet=True)
    with manifest.open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(each for each in rows if (each["id"], each["caption"]) not in spoken)
    return manifest


def narrated_store():
    store, options = msrvtt_store(), {"recipe": "save", "settings": {"whisper.model": "base"}}
    featcache.extract(narrated(), store, "clip,clip_text,clip_speech", progress=False, **options)
    return store


def main():
    store = narrated_store()
    header("Synthetic speech", "R@1 at the chosen epoch", "At the last", "Chosen epochs")
    row("zero-shot", evaluate("zero-shot", store, name="narrated").t2v["R@1"], "", "")
    row("SAVE without speech", *recalls("save", SILENT, store, "narrated"))
    row("SAVE", *recalls("save", {"sound": False}, store, "narrated"))


if __name__ == "__main__":
    main()
