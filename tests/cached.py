"""A small store to train on. Its teachers have random weights, so it proves plumbing only."""

import json
import shutil

import featcache
from tests.making import noise, write_video

ANIMALS = "ant bee cat dog elk fox gnu hen ibis jay kite lark mole newt owl pig"


def make_training_store(folder, tiny, tiny_clip):
    """Sixteen clips of two to four seconds, some without sound or speech. The media is deleted."""
    media, rows, said, table = folder / "media", [], [], []
    for number, word in enumerate(ANIMALS.split()):
        sound = None if number % 4 == 3 else noise(2, seed=number)
        write_video(media / f"{word}.mp4", number, 20 + 10 * (number % 3), sound=sound)
        captions = [f"a {word}", f"the {word} is on its way home", f"{word} and {word}"]
        rows.append({"id": word, "caption": captions, "split": "test" if number < 4 else "train"})
        table += [{"caption": c, "hi": c[::-1], "bn": c.upper()} for c in captions]
        said += [{"key": f"{word}.mp4", "text": f"look at the {word} " * number}] * (number % 2)
    for name, lines in (("clips.jsonl", rows), ("table.jsonl", table)):
        (media / name).write_text("\n".join(map(json.dumps, lines)))
    (media / "said.json").write_text(json.dumps(said))
    source, store = media / "clips.jsonl", folder / "store"
    settings = {
        "clip": {"model": tiny_clip, "block": -2, "num_frames": 4},
        "ast.model": tiny("ast"),
        "whisper.transcripts": media / "said.json",
        "imagebind_video": {"model": tiny("imagebind"), "num_frames": 2},
    }
    featcache.extract(source, store, recipe="save", settings=settings)
    settings = {
        "clap.model": tiny("clap"),
        "translate": {"table": media / "table.jsonl", "languages": "hi,bn"},
    }
    featcache.extract(source, store, recipe="indic-clap", settings=settings)
    shutil.rmtree(media)
    return store
