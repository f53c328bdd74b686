"""The choices and refusals that are particular to some benchmarks."""

import gzip
import os
import pickle

import pytest

from featcache import InputError
from featcache.datasets import load_dataset
from tests.benchmark_samples import SAMPLES, build, covr_r_row, msrvtt_json, write


def paths(name, folder):
    return [os.path.relpath(item.path, folder) for item in load_dataset(f"{name}:{folder}").items]


def test_an_existing_path_with_a_colon_is_a_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write(tmp_path, {"msvd:x/a.mp4": b""})
    assert [item.id for item in load_dataset("msvd:x").items] == ["a.mp4"]


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("msrvt-9k:.", "Did you mean 'msrvtt-9k'"),
        ("esc50", "Write esc50:FOLDER.*esc50.csv"),
        ("ESC50:no/such", "no/such is not a folder"),
        ("no/such:thing", "does not exist"),
    ],
)
def test_a_wrong_source_is_explained(source, message):
    with pytest.raises(InputError, match=message):
        load_dataset(source)


def test_the_test_file_alone_gives_the_test_split_and_a_note(tmp_path):
    items = build("msrvtt-9k", tmp_path)
    (tmp_path / "MSRVTT_data.json").unlink()
    dataset = load_dataset(f"msrvtt-9k:{tmp_path}")
    assert dataset.items == items[1:]
    assert "no train split" in dataset.notes[0] and "MSRVTT_data.json" in dataset.notes[0]


def test_deduplication_is_refused_without_the_splits_that_it_depends_on(tmp_path):
    build("audiocaps", tmp_path)
    (tmp_path / "train.csv").unlink()
    with pytest.raises(InputError, match=r"train\.csv has too"):
        load_dataset(f"audiocaps-dedup:{tmp_path}")


@pytest.mark.parametrize(
    "name",
    ["-a", "Y-a", "-a_30", "-a_000030", "-a_30_40", "-a_30000_40000", "Y-a_30.000_40.000", "1"],
)
def test_audiocaps_takes_the_audio_under_any_of_its_names(name, tmp_path):
    write(tmp_path, SAMPLES["audiocaps"].files | {f"{name}.flac": "", "-a.mp4": "", "-a_0.wav": ""})
    assert paths("audiocaps", tmp_path)[0] == f"{name}.flac"


def test_a_video_benchmark_takes_sound_tracks_only_where_there_is_no_video(tmp_path):
    write(tmp_path, SAMPLES["msrvtt-9k"].files | {"wav/video0.wav": "", "wav/video9.wav": ""})
    assert paths("msrvtt-9k", tmp_path) == ["wav/video0.wav", "wav/video9.wav"]
    write(tmp_path, {"video0.mkv": ""})
    assert paths("msrvtt-9k", tmp_path) == ["video0.mkv", "video9.mp4"]


def test_the_published_file_wins_and_a_missing_one_is_expected_beside_it(tmp_path):
    write(tmp_path, SAMPLES["didemo"].files | {"raw/u@N1_1.mov": "", "small/u@N1_1.mp4": ""})
    assert paths("didemo", tmp_path) == ["raw/u@N1_1.mov", "raw/u@N1_2."]


def test_clotho_never_takes_another_splits_recording(tmp_path):
    write(tmp_path, SAMPLES["clotho"].files | {"Bus 1.2.wav": ""})
    with pytest.raises(InputError, match=r"could be development/.* or evaluation/"):
        paths("clotho", tmp_path)
    (tmp_path / "clotho_captions_development.csv").unlink()
    os.renames(tmp_path / "Bus 1.2.wav", tmp_path / "development/Bus 1.2.wav")
    assert paths("clotho", tmp_path) == ["evaluation/Bus 1.2.wav"]


def test_lsmdc_saved_by_a_spreadsheet_keeps_its_own_quotes(tmp_path):
    lines = [
        'm_1\t1\t2\t3\t4\t"Stop"',
        'm_1\t1\t2\t3\t4\t"""Stop"""\tremark',
        '"m_1"\t"1"\t"2"\t"3"\t"4"\t"""Stop"""',
    ]
    write(tmp_path, {"LSMDC16_annos_val.csv": "\n".join(lines)})
    assert load_dataset(f"lsmdc:{tmp_path}").items[0].captions == ('"Stop"',) * 3


def test_videos_that_no_query_names_are_counted_and_left_out(tmp_path):
    items = build("covr-r", tmp_path)
    write(tmp_path, {"1.mp4": "", "2.webm": "", "LICENSE": ""})
    dataset = load_dataset(f"covr-r:{tmp_path}")
    assert dataset.items == items
    assert "leaves out 2 videos" in dataset.notes[-1]


def test_a_class_prompt_replaces_the_default(tmp_path):
    build("esc50", tmp_path)
    (item,) = load_dataset(f"esc50:{tmp_path}", class_prompt="{label} की आवाज़").items
    assert item.captions == ("dog bark की आवाज़",)


def test_the_nearest_annotation_file_is_read_and_equally_near_ones_must_agree(tmp_path):
    table = SAMPLES["esc50"].files["esc50.csv"]
    write(tmp_path, {"a/esc50.csv": table, "b/esc50.csv": table, "a/old/esc50.csv": "other"})
    assert len(paths("esc50", tmp_path)) == 1
    write(tmp_path, {"b/esc50.csv": "other"})
    with pytest.raises(InputError, match=r"a/esc50\.csv and .*b/esc50\.csv differ"):
        paths("esc50", tmp_path)


@pytest.mark.parametrize("file", ["esc50.csv.gz", "esc50.zip"])
def test_a_cut_download_is_named(file, tmp_path):
    write(tmp_path, {file: gzip.compress(b"filename,fold,category\n")[:-9]})
    with pytest.raises(InputError, match=f"Cannot read .*{file}"):
        paths("esc50", tmp_path)


def test_a_pickle_cannot_call_anything(tmp_path):
    class Maker:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    write(tmp_path, SAMPLES["msvd"].files | {"raw-captions.pkl": pickle.dumps(Maker())})
    with pytest.raises(InputError, match=r"asks for .*mkdir"):
        paths("msvd", tmp_path)
    assert not (tmp_path / "made").exists()


AUDIOCAPS = "audiocap_id,youtube_id,start_time,caption\n"
TWICE = str([{"ss2": [covr_r_row(1, 2, "a"), covr_r_row(3, 4, "b")]}]).replace("'", '"')


@pytest.mark.parametrize(
    ("name", "file", "content", "message"),
    [
        ("msvd", "test_list.txt", "-a_1_5\n", "-a_1_5 in both train and test"),
        ("vatex", "test_list.txt", "c\nd\n", "1 of its 2 ids are in no caption file .first: 'd'"),
        ("msrvtt-7k", "MSRVTT_data.json", msrvtt_json(("v", "dev")), "v has the split 'dev'"),
        ("didemo", "test_data.json", '[{"video": "a"}]', "object 1 has no 'description'"),
        ("didemo", "test_data.json", '[\n{"video": "a', "not JSON at line 2"),
        ("audiocaps", "test.csv", AUDIOCAPS + "1,#NAME?,0,x\n", "row 2: .*formula"),
        ("audiocaps", "test.csv", AUDIOCAPS + "1,c,0,x\n2,c,5,y\n", "c starts at both 0 and 5"),
        ("audiocaps", "test.csv", AUDIOCAPS + "1,c,soon,x\n", "'soon', not seconds"),
        ("charades", "Charades_v1_test.csv", "id,text\nABCDE,x\n", "row 2: there is no 'script'"),
        ("covr-r", "merged_webvid_ss2.json", TWICE, "query/ss2/1 2 times"),
    ],
)
def test_annotations_that_cannot_be_right_are_refused(name, file, content, message, tmp_path):
    write(tmp_path, SAMPLES[name].files | {file: content})
    with pytest.raises(InputError, match=message):
        paths(name, tmp_path)
