"""Indic-CLAP's method on real text: XLM-R learns CLIP's text space from Hindi, Bengali and
Malayalam Visual Genome captions, and Hindi captions of MSR-VTT then search its clips.

The run is kept, so a second call only evaluates.
"""

import csv
import gzip
import json
import time

import numpy as np

import featcache
from benchmarks.harness import WORK, data, header, row
from benchmarks.training_quality import msrvtt_store
from featcache.eval import evaluate
from featcache.train import train

LANGUAGES = {"hi": "hindi", "bn": "bengali", "ml": "malayalam"}
# The paper's schedule takes 48,000 steps. These settings suit a quarter of an hour on one core.
SETTINGS = {
    "loss": "tt-hybrid",
    "nce_weight": 0.5,
    "temperature": 0.03,
    "dropout": False,
    "batch_size": 128,
    "rate": 1.5e-4,
    "vocabulary_rate": 3e-3,
    "max_steps": 150,
}
FOLDER = WORK / "distillation"


def plain(text):
    return " ".join(text.lower().split()).strip(" .")


def visual_genome():
    """By English caption. None that is in the test or the validation split is trained on."""
    folder, rows = data("indic/visual-genome"), {}
    for split, name in (("test", "combined_test.csv"), ("val", "combined_dev.csv")):
        with (folder / name).open(encoding="utf-8") as file:
            for each in csv.DictReader(file):
                texts = {code: each[f"{word}_text"] for code, word in LANGUAGES.items()}
                english = each["english_text"]
                rows.setdefault(plain(english), {"caption": english, "split": split, **texts})
    for code, word in LANGUAGES.items():
        with gzip.open(folder / f"{word}-visual-genome-train.txt.gz", "rt", encoding="utf-8") as f:
            for *_, english, text in (line.rstrip("\n").split("\t") for line in f):
                new = {"caption": english, "split": "train"}
                rows.setdefault(plain(english), new).setdefault(code, text)
    return [{"id": f"text{n}", **each} for n, each in enumerate(rows.values()) if each["caption"]]


def msrvtt_hindi():
    """The clips that have Hindi captions, each with an English stand-in; the rest are rivals."""
    clips, rows = {path.stem for path in data("msrvtt-1ka").glob("*.mp4")}, {}
    for path in sorted(data("indic/msrvtt-hindi").glob("*.gz")):
        with gzip.open(path, "rt", encoding="utf-8") as file:
            for item, text, *_ in (line.rstrip("\n").split("\t") for line in file if "\t" in line):
                if item in clips and text.strip():
                    rows.setdefault((item, text.strip()), None)
    return sorted(clips), list(rows)


def cached(store):
    FOLDER.mkdir(exist_ok=True)
    rows, table, manifest = visual_genome(), FOLDER / "table.jsonl", FOLDER / "genome.jsonl"
    for path, names in ((table, ("caption", *LANGUAGES)), (manifest, ("id", "caption", "split"))):
        path.write_text("".join(json.dumps({n: r.get(n) for n in names}) + "\n" for r in rows))
    settings = {"translate.table": table, "translate.languages": ",".join(LANGUAGES)}
    featcache.extract(manifest, store, "clip_text,translate", settings=settings, progress=False)


def hindi_queries(store):
    """Through the exported folder, as someone without featcache would."""
    from sentence_transformers import SentenceTransformer

    from featcache.features.pooling import pooled_vectors

    dataset, (ids, queries) = featcache.open(store, "msrvtt"), msrvtt_hindi()
    videos = pooled_vectors(dataset["clip"], dataset.items.locate(ids))
    student = SentenceTransformer(str(FOLDER / "run/student"), device="cpu")
    scores = student.encode([text for _, text in queries]) @ videos.T
    own = scores[np.arange(len(queries)), [ids.index(item) for item, _ in queries]]
    ranks = (scores >= own[:, None]).sum(1)
    recalls = " / ".join(f"{100 * np.mean(ranks <= k):.1f}" for k in (1, 5, 10))
    print(f"\n{len(queries)} Hindi captions of {len({item for item, _ in queries})} clips, against")
    print(f"{len(ids)} clips: R@1 / 5 / 10 of {recalls}, median rank {np.median(ranks):g}. Found:")
    for item, text in dict(each for each, r in zip(queries, ranks, strict=True) if r == 1).items():
        print(f"  {text} -> {item}: {dataset.item(item).captions[0]}")


def main():
    cached(store := msrvtt_store())
    started = time.process_time()
    result = train("indic-clap", store, FOLDER / "run", settings=SETTINGS, name="genome")
    minutes = (time.process_time() - started) / 60
    print(f"{result.examples:,} pairs, {result.steps:,} steps, {minutes:.1f} CPU minutes.")
    found = evaluate(FOLDER / "run", store)
    header("Language", "Held-out pairs", "Fidelity")
    for code, measures in (found.languages | {"mean": found}).items():
        row(code, measures.queries, measures.fidelity)
    hindi_queries(store)


if __name__ == "__main__":
    main()
