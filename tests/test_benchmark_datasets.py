"""What every benchmark must do, and the published counts on the benchmarks' own files."""

import gzip
import json
import os
import subprocess
import sys
import zipfile
from collections import Counter

import pytest

from featcache import InputError
from featcache.datasets import load_dataset
from featcache.datasets.benchmarks import BENCHMARKS
from tests.benchmark_samples import SAMPLES, build, write

every_benchmark = pytest.mark.parametrize("name", BENCHMARKS)


@every_benchmark
def test_the_files_give_the_items(name, tmp_path):
    items = build(name, tmp_path)
    dataset = load_dataset(f"{name}:{tmp_path}")
    assert (dataset.name, dataset.source, dataset.items) == (name, tmp_path, items)
    assert any("published" in note for note in dataset.notes) == bool(BENCHMARKS[name].clips)


@every_benchmark
def test_media_may_be_elsewhere(name, tmp_path):
    items = build(name, tmp_path / "texts", tmp_path / "media")
    dataset = load_dataset(f"{name}:{tmp_path / 'texts'}", tmp_path / "media", "mine")
    assert (dataset.name, dataset.items) == ("mine", items)


@every_benchmark
@pytest.mark.parametrize("form", ["nested", "gz", "zip", "windows"])
def test_annotations_may_be_nested_packed_or_saved_on_windows(name, form, tmp_path):
    items = build(name, tmp_path)
    for file in SAMPLES[name].files:
        content = (tmp_path / file).read_bytes()
        (tmp_path / file).unlink()
        if form == "nested":
            write(tmp_path, {f"a/b/{file.upper()}": content})
        elif form == "gz":
            write(tmp_path, {f"{file}.gz": gzip.compress(content)})
        elif form == "zip":
            with zipfile.ZipFile(tmp_path / f"{file}.zip", "w") as archive:
                archive.writestr(f"data/{file}", content)
        else:
            saved = b"\xef\xbb\xbf" + content.replace(b"\n", b"\r\n\r\n")
            write(tmp_path, {file: content if file.endswith(".pkl") else saved})
    assert load_dataset(f"{name}:{tmp_path}").items == items


@every_benchmark
def test_a_clip_without_a_file_stays_and_takes_no_other(name, tmp_path):
    items = build(name, tmp_path)
    gone = items[0].path
    os.remove(gone)
    for item, before in zip(load_dataset(f"{name}:{tmp_path}").items, items, strict=True):
        if before.path == gone:
            assert item.path.startswith(str(tmp_path)) and not os.path.exists(item.path)
            item = item._replace(path=gone)
        assert item == before


@every_benchmark
def test_two_copies_of_a_clip_are_refused_but_links_to_one_are_not(name, tmp_path):
    items = build(name, tmp_path, tmp_path / "a")
    (tmp_path / "link").symlink_to(tmp_path / "a")
    assert load_dataset(f"{name}:{tmp_path}").items == items
    build(name, tmp_path, tmp_path / "b")
    with pytest.raises(InputError, match=r"fits .*/a/.* and .*/b/.*--media"):
        load_dataset(f"{name}:{tmp_path}")


@every_benchmark
def test_a_folder_without_annotations_is_told_what_it_needs(name, tmp_path):
    with pytest.raises(InputError, match=list(SAMPLES[name].files)[-1]):
        load_dataset(f"{name}:{tmp_path}")


@every_benchmark
@pytest.mark.parametrize("content", [b"", b"\xff\xfe\0", b"<html>", b"[]", b"[1]", b'{"a": 1}'])
def test_a_file_that_holds_something_else_is_named(name, content, tmp_path):
    build(name, tmp_path)
    for file, good in SAMPLES[name].files.items():
        write(tmp_path, {file: content})
        with pytest.raises(InputError, match=file):
            load_dataset(f"{name}:{tmp_path}")
        write(tmp_path, {file: good})


def test_loading_imports_nothing_heavy(tmp_path):
    build("msvd", tmp_path)
    code = (
        "import sys; from featcache.datasets import load_dataset; load_dataset(sys.argv[1]); "
        "print({'numpy', 'pyarrow', 'pydantic', 'torch', 'av'} & set(sys.modules))"
    )
    assert (
        subprocess.check_output([sys.executable, "-c", code, f"msvd:{tmp_path}"]).strip()
        == b"set()"
    )


@pytest.fixture
def real(test_data, tmp_path):
    """Loads a benchmark from links to one folder of real annotation files."""

    def load(name, folder, rename=lambda file: file):
        for file in (test_data / "data/annotations" / folder).iterdir():
            (tmp_path / rename(file.name)).symlink_to(file)
        return load_dataset(f"{name}:{tmp_path}")

    return load


@pytest.mark.parametrize(
    ("name", "folder", "items", "captions", "absent"),
    [
        ("msrvtt-9k", "msrvtt", (9000, 0, 1000), 181_000, None),
        ("msrvtt-7k-1ka", "msrvtt", (7010, 0, 1000), 141_200, None),
        ("msrvtt-7k", "msrvtt", (6513, 497, 2990), 200_000, None),
        ("msvd", "msvd", (1200, 100, 670), 80_827, None),
        ("didemo", "didemo", (0, 0, 1004), 1004, "train or val"),
        ("audiocaps", "audiocaps", (49_838, 495, 975), 57_188, None),
        ("audiocaps-dedup", "audiocaps", (45_716, 493, 970), 52_248, None),
        ("clotho", "clotho", (0, 0, 1045), 5225, "train or val"),
        ("esc50", "esc50", (0, 0, 2000), 2000, None),
        ("urbansound8k", "urbansound8k", (0, 0, 8732), 8732, None),
        ("webvid-covr", "covr", (0, 0, 4886 + 2556), 0, None),
    ],
)
def test_real_files_give_the_published_counts(real, name, folder, items, captions, absent):
    dataset = real(name, folder)
    splits = Counter(item.split for item in dataset.items)
    assert (splits["train"], splits["val"], splits["test"]) == items
    assert sum(len(item.captions) for item in dataset.items) == captions
    beginnings = [note.partition(",")[0] for note in dataset.notes]
    assert beginnings == ([f"There is no {absent} split"] if absent else [])


def test_real_vatex_lists_with_invented_captions_in_the_official_format(real, test_data, tmp_path):
    lists = test_data / "data/annotations/vatex"
    for part, splits in {"training": ["train"], "validation": ["val", "test"]}.items():
        ids = [i for split in splits for i in (lists / f"{split}_list.txt").read_text().split()]
        records = [{"videoID": i, "enCap": list("abcdefghij"), "chCap": ["中"]} for i in ids]
        write(tmp_path, {f"vatex_{part}_v1.0.json": json.dumps(records)})
    dataset = real("vatex", "vatex")
    assert (len(dataset.items), dataset.notes) == (25_991 + 1500 + 1500, ())
    assert dataset.items[-1].captions == tuple("abcdefghij")


def test_part_of_charades_is_noted_with_the_ids_that_a_spreadsheet_changed(real):
    dataset = real("charades", "charades", lambda file: file.rpartition("_")[0] + ".csv")
    assert "2 ids" in dataset.notes[0] and "spreadsheet" in dataset.notes[0]
    assert dataset.notes[1:] == (
        "The train split has 499 clips (published: 7,985).",
        "The test split has 199 clips (published: 1,863).",
    )
