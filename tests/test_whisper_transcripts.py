"""Existing transcripts in place of the model."""

import json
import os

import pytest

import featcache
from featcache.errors import InputError


@pytest.fixture
def run(extract, store, tmp_path):
    def transcripts(ids, name, content, features="whisper", **settings):
        (tmp_path / "m.csv").write_text("id,path\n" + "".join(f"{i},{i}.gone\n" for i in ids))
        path = tmp_path / name
        before = path.stat() if path.exists() else None
        path.write_text(content if isinstance(content, str) else json.dumps(content))
        if before:
            os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
        given = {"whisper.transcripts": path, "whisper.model": "large-v3"} | settings
        extract(tmp_path / "m.csv", features, given)
        heard = featcache.open(store)["whisper"]
        return [heard[item].text if item in heard else heard.status(item) for item in ids]

    return transcripts


TEXTS = {"a.mp4": "one", "b": "two, too", "c.wav": "three", "d.1": "four", "e.mp4": " "}


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("save.json", [{"key": key, "text": text} for key, text in TEXTS.items()]),
        ("by-id.json", TEXTS),
        ("t.csv", "id,text\n" + "".join(f'{key},"{text}"\n' for key, text in TEXTS.items())),
    ],
)
def test_ids_match_with_or_without_an_extension(run, name, content, caplog):
    ids = ["a", "b.mp4", "c.mkv", "d.1.avi", "d.2", "e"]
    assert run(ids, name, content) == ["one", "two, too", "three", "four", *["no_speech"] * 2]
    assert "no transcript for 1 of 6 items (first: 'd.2')" in caplog.text


def test_an_edit_reaches_the_transcript_and_what_reads_it(run, store, tiny_clip):
    vectors, model = [], {"clip_speech.model": tiny_clip}
    for text in ("a cat", "a dog"):
        assert run(["a"], "t.json", {"a": text}, "whisper,clip_speech", **model) == [text]
        vectors.append(featcache.open(store)["clip_speech"]["a"].tolist())
    assert vectors[0] != vectors[1]


@pytest.mark.parametrize(
    ("ids", "name", "content", "message"),
    [
        (["a"], "t.json", {"video1.mp4": "x"}, "like 'video1.mp4', and the dataset's like 'a'"),
        (["a"], "t.json", {"a.mp4": "x", "a.wav": "y"}, "could be a.mp4 or a.wav"),
        (["a.mp4", "a.wav"], "t.json", {"a": "x"}, "fits both"),
        (["a"], "t.csv", "id,text\na,x\na,y\n", "row 3: 'a' already has another text"),
        (["a"], "t.csv", "id,words\na,x\n", "needs an 'id' and a 'text'"),
        (["a"], "t.json", [{"key": "a", "text": "x"}, {"key": "b"}], "object 2: it has no 'text'"),
        (["a"], "t.json", '[{"key": "a", "te', "not JSON"),
        (["a"], "t.json", ["a"], "must list objects"),
        (["a"], "t.srt", "", "not a file of transcripts"),
    ],
)
def test_a_file_that_does_not_fit_is_refused(run, store, ids, name, content, message):
    with pytest.raises(InputError, match=message):
        run(ids, name, content)
    assert not store.exists()
