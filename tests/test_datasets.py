import csv
import json
import os

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from featcache import InputError
from featcache.datasets import Item, load_dataset

CLEAN = (
    'id,caption,split,start,end\n007,"a dog, wet",test,1.5,4\n007,café,test,1.5,4\n'
    "-abc,NA,train,,\n"
)
SEMICOLONS = (
    "id;caption;split;start;end\n007;a dog, wet;test;1,5;4\n007;café;test;1,5;4\n-abc;NA;train;;\n"
)


@pytest.fixture
def folder(tmp_path):
    for name in ("007.mp4", "-abc.WAV"):
        (tmp_path / name).touch()
    return tmp_path


def load(folder, content, name="m.csv"):
    (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return load_dataset(folder / name).items


def test_a_manifest_gives_one_item_an_id(folder):
    assert load(folder, CLEAN) == [
        Item("007", str(folder / "007.mp4"), 1.5, 4.0, "test", None, ("a dog, wet", "café")),
        Item("-abc", str(folder / "-abc.WAV"), None, None, "train", None, ("NA",)),
    ]


@pytest.mark.parametrize(
    "content",
    [
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.rstrip(),
        SEMICOLONS,
        "sep=;\n" + SEMICOLONS,
        SEMICOLONS.replace(";", "\t"),
        CLEAN.replace("id,caption,split", " ID ,Caption,SPLIT"),
        CLEAN.replace("id,caption", '"id","caption"'),
        CLEAN.replace("\n", "\n\n,,,,\n"),
        "Clips, by id and caption\n\n" + CLEAN,
        CLEAN.replace("\n", ",,\n"),
        f"```csv\n{CLEAN}```\n",
        CLEAN.replace("007,", "007, ").replace("test", "Test "),
        CLEAN.replace("1.5,4", "00:00:01.500,0:04"),
        CLEAN.replace("-abc", "id,caption,split,start,end\n-abc"),
        CLEAN.replace("café,test,1.5,4", "café"),
    ],
)
def test_files_as_people_save_them_read_like_clean_ones(folder, content):
    assert load(folder, content) == load(folder, CLEAN)


def test_every_format_gives_the_same_items(folder):
    rows = [
        {"id": "007", "Caption": ["a dog, wet", "café"], "split": "test", "start": 1.5, "end": 4},
        {"id": "-abc", "Caption": ["NA"], "split": "train", "start": None, "end": None},
    ]
    pq.write_table(pa.Table.from_pylist(rows), folder / "m.parquet")
    assert load_dataset(folder / "m.parquet").items == load(folder, CLEAN)
    assert load(folder, "\n\n".join(map(json.dumps, rows)), "m.jsonl") == load(folder, CLEAN)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("video,caption\n007,x\n", "row 1: no header row names 'id'"),
        ("id,caption\n007,a dog, wet\n", "row 2: more cells"),
        ('id,caption\n007,"open\n-abc,x\n', "row 2: unexpected end"),
        ("id,caption\n007,x\n,y\n", "row 3: the id is empty"),
        ("id,captions\n007,x\n", "'captions' would be ignored"),
        ("id,start_time\n007,1\n", "'start_time' would be ignored"),
        ("id,ID\n007,7\n", "two 'id' columns"),
        ("id,split\n007,test\n\n007,train\n", "row 4: id '007' has split 'train' here but 'test'"),
        ("id;start\n007;1,234\n", "row 2: start '1,234' could be 1.234 or 1234"),
        ("id,start\n007,soon\n", "row 2: start 'soon' is not a time"),
        ("id,start,end\n007,5,2\n", "row 2: end .2. must come after"),
        ("id\n7\n", "row 2: .*leading zeros"),
        ("id\n#NAME?\n", "row 2: .*formula"),
        ("id,target_id\n007,\nq,08\n", "row 3: target_id '08' names no item"),
        ("id,target_id\n007,007\n", "row 2: id '007' is its own target_id"),
        ("id,Target ID\n007,-abc\n", "'target id' would be ignored"),
        ("id,caption\n", "lists no items"),
        (CLEAN.encode("cp1252"), "row 3: this is not UTF-8"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
    ],
)
def test_a_bad_manifest_is_refused_by_file_row_and_cause(folder, content, message):
    with pytest.raises(InputError, match=rf"m\.csv.*{message}"):
        load(folder, content)


def test_a_query_has_its_text_and_may_come_before_its_target(folder):
    query, target = load(folder, "id,path,text,target_id,target\nq,007.mp4,at night,-abc,3\n-abc\n")
    assert query == Item("q", str(folder / "007.mp4"), text="at night", target_id="-abc")
    assert target == Item("-abc", str(folder / "-abc.WAV"))


def test_a_class_prompt_is_the_last_caption_of_each_labelled_item(folder):
    (folder / "m.csv").write_text("id,caption,label\n007,wet,{dog}\n-abc,dry,\n")
    items = load_dataset(folder / "m.csv", class_prompt="{0} a {label}, {label}!").items
    assert [item.captions for item in items] == [("wet", "{0} a {dog}, {dog}!"), ("dry",)]


@pytest.mark.parametrize(
    ("prompt", "message"), [("a {class}", "has no {label}"), ("", "has no"), ("{label}", "labels")]
)
def test_a_class_prompt_needs_its_placeholder_and_labels(folder, prompt, message):
    with pytest.raises(InputError, match=message):
        load_dataset(folder, class_prompt=prompt)


def test_an_id_that_fits_two_files_is_refused(folder):
    (folder / "007.webm").touch()
    with pytest.raises(InputError, match=r"007\.mp4 and .*007\.webm"):
        load(folder, "id\n007\n")
    assert load(folder, "id\n007.webm\n")[0].path == str(folder / "007.webm")


def test_paths_typed_on_windows_or_macos_find_their_files(folder):
    (folder / "sub").mkdir()
    (folder / "sub/cafe\u0301.mp4").touch()
    items = load(folder, "id,path\na,sub\\caf\u00e9.mp4\ncaf\u00e9,\n")
    assert [item.path for item in items] == [str(folder / "sub/cafe\u0301.mp4")] * 2


def test_a_folder_is_searched_once_through_links_and_past_hidden_files(folder):
    (folder / "sub").mkdir()
    for name in ("sub/x.MKV", "._007.mp4", "notes.txt", os.fsdecode(b"latin\xe9.mp3")):
        (folder / name).touch()
    (folder / "sub/loop").symlink_to(folder)
    ids = [item.id for item in load_dataset(folder).items]
    assert ids == ["-abc.WAV", "007.mp4", "latin\\xe9.mp3", "sub/x.MKV"]


@given(
    st.lists(st.text('ab ,;"\t\né=', min_size=1).map(str.strip).filter(bool), min_size=1),
    st.sampled_from(",;\t"),
)
def test_any_caption_survives_a_csv_writer(tmp_path_factory, captions, delimiter):
    path = tmp_path_factory.mktemp("m") / "m.csv"
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, delimiter=delimiter).writerows(
            [("id", "caption"), *(("x", c) for c in captions)]
        )
    assert load_dataset(path).items[0].captions == tuple(captions)
