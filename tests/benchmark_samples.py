"""An invented miniature of each benchmark: its annotation files, and the items they mean."""

import json
import pickle
from typing import NamedTuple

from featcache.datasets import Item


class Sample(NamedTuple):
    files: dict  # the last one is needed for the test split
    items: list  # with paths relative to the folder


def clip(item_id, path, split, *captions, **others):
    return Item(item_id, path, split=split, captions=captions, **others)


def query(item_id, path, text, target_id):
    return Item(item_id, path, split="test", text=text, target_id=target_id)


def msrvtt_json(*videos):
    sentences = [{"video_id": v, "caption": f"{word} {v}"} for word in "ba" for v, _ in videos]
    records = [{"video_id": video, "split": split} for video, split in videos]
    return json.dumps({"videos": records, "sentences": sentences})


def msrvtt_1ka(train_list):
    files = {
        "MSRVTT_data.json": msrvtt_json(("video0", "train"), ("video9", "test")),
        train_list: "video_id\nvideo0\n",
        "MSRVTT_JSFUSION_test.csv": "key,vid_key,video_id,sentence\nret0,msr9,video9,a café\n",
    }
    train = clip("video0", "all/video0.mp4", "train", "b video0", "a video0")
    return Sample(files, [train, clip("video9", "all/video9.mp4", "test", "a café")])


def webvid(table):
    rows = '"a, b",answer,1/10,2/20,make it red\nc,answer,2/20,2/30,"slow, then fast"\n'
    gallery = [clip(n, f"train/{f}/{n}.mp4", "test") for f, n in [(1, "10"), (2, "20"), (2, "30")]]
    queries = [
        query("query/0", "train/1/10.mp4", "make it red", "20"),
        query("query/1", "train/2/20.mp4", "slow, then fast", "30"),
    ]
    return Sample({table: "txt1,txt2,pth1,pth2,edit\n" + rows}, gallery + queries)


def audiocaps(*test_captions):
    header = "audiocap_id,youtube_id,start_time,caption\n"
    files = {
        "train.csv": header + "1,-a,30,Rain\n",
        "val.csv": header + "2,Yb,0,Wind\n",
        "test.csv": header + '3,c,10,"A dog, far off"\n4,c,10,Rain\n',
    }
    items = [
        clip("-a", "train/Y-a.wav", "train", "Rain"),
        clip("Yb", "val/Yb.flac", "val", "Wind"),
        clip("c", "test/c_10.mp4", "test", *test_captions),
    ]
    return Sample(files, items)


def covr_r_row(source, target, edit):
    return {"id": 1, "video_source": source, "video_target": target, "modification_text": edit}


CLOTHO_HEADER = "file_name,caption_1,caption_2,caption_3,caption_4,caption_5\n"
MOMENTS = [("u@N1_1.mov", "a cat. "), ("u@N1_2.", "a dog"), ("u@N1_1.mp4", "it jumps")]
MOVIE_CLIP = "0001_A_Film_00.00.51.926-00.00.54.129"
OTHER_CLIP = "0002_B.C._01.00.01.000-01.00.04.500"
BARK = {"label": "dog bark", "captions": ("This is the sound of dog bark.",), "split": "test"}

SAMPLES = {
    "msrvtt-9k": msrvtt_1ka("MSRVTT_train.9k.csv"),
    "msrvtt-7k-1ka": msrvtt_1ka("MSRVTT_train.7k.csv"),
    "msrvtt-7k": Sample(
        {
            "train_val_videodatainfo.json": msrvtt_json(("video1", "validate")),
            "test_videodatainfo.json": msrvtt_json(("video9", "test")),
        },
        [
            clip("video1", "TrainValVideo/video1.mp4", "val", "b video1", "a video1"),
            clip("video9", "TestVideo/video9.mp4", "test", "b video9", "a video9"),
        ],
    ),
    "msvd": Sample(
        {
            "raw-captions.pkl": pickle.dumps({"-a_1_5": [["a", "cat"], ["hi"]], "b_0_9": [["x"]]}),
            "train_list.txt": "-a_1_5\n",
            "test_list.txt": "b_0_9\n",
        },
        [
            clip("-a_1_5", "-a_1_5.avi", "train", "a cat", "hi"),
            clip("b_0_9", "b_0_9.mp4", "test", "x"),
        ],
    ),
    "vatex": Sample(
        {
            "ref_captions.json": json.dumps({"a_01_11": ["z", "y"], "b_02_12": ["x"], "c": ["w"]}),
            "test_list.txt": "b_02_12\na_01_11\n",
        },
        [
            clip("b_02_12", "b_02_12.mkv", "test", "x"),
            clip("a_01_11", "a_01_11.mp4", "test", "z", "y"),
        ],
    ),
    "didemo": Sample(
        {"test_data.json": json.dumps([{"video": v, "description": d} for v, d in MOMENTS])},
        [
            clip("u@N1_1", "videos/u@N1_1.mov.mp4", "test", "a cat. it jumps", end_seconds=32),
            clip("u@N1_2", "videos/u@N1_2.", "test", "a dog", end_seconds=32),
        ],
    ),
    "charades": Sample(
        {"Charades_v1_test.csv": 'id,script,descriptions\n00E12,"One sits, then stands.",No\n'},
        [clip("00E12", "Charades_v1_480/00E12.mp4", "test", "One sits, then stands.")],
    ),
    "lsmdc": Sample(
        {
            "LSMDC16_annos_training.csv": "".join(
                f"{MOVIE_CLIP}\t1\t2\t3\t4\t{sentence}\n" for sentence in ('"Go, he says.', "Dusk.")
            ),
            "LSMDC16_challenge_1000_publictect.csv": f"{OTHER_CLIP}\t1\t2\t3\t4\tDawn.\n",
        },
        [
            clip(MOVIE_CLIP, f"0001_A_Film/{MOVIE_CLIP}.avi", "train", '"Go, he says.', "Dusk."),
            clip(OTHER_CLIP, f"flat/{OTHER_CLIP}.mp4", "test", "Dawn."),
        ],
    ),
    "audiocaps": audiocaps("A dog, far off", "Rain"),
    "audiocaps-dedup": audiocaps("A dog, far off"),
    "clotho": Sample(
        {
            "clotho_captions_development.csv": CLOTHO_HEADER + " Bus 1.2.wav,a,b,c,d,e\n",
            "clotho_captions_evaluation.csv": CLOTHO_HEADER + "Bus 1.2.wav,f,g,h,i,j\n",
        },
        [
            clip("development/Bus 1.2.wav", "development/ Bus 1.2.wav", "train", *"abcde"),
            clip("evaluation/Bus 1.2.wav", "evaluation/Bus 1.2.wav", "test", *"fghij"),
        ],
    ),
    "esc50": Sample(
        {"esc50.csv": "filename,fold,target,category\n1-2-A-0.wav,1,0,dog_bark\n"},
        [Item("1-2-A-0", "audio/1-2-A-0.ogg", **BARK)],
    ),
    "urbansound8k": Sample(
        {"UrbanSound8K.csv": "slice_file_name,start,end,fold,class\n7-3.wav,58,62,5,dog_bark\n"},
        [Item("7-3", "audio/fold5/7-3.wav", **BARK)],
    ),
    "webvid-covr": webvid("webvid8m-covr_test.csv"),
    "dense-webvid-covr": webvid("dense-webvid8m-covr_test.csv"),
    "covr-r": Sample(
        {
            "merged_webvid_ss2.json": json.dumps(
                [
                    {"webvid": [covr_r_row("1/7", "2/8", "at night") | {"reasoning": "answer"}]},
                    {"ss2": [covr_r_row(7, 9, "drop it")]},
                ]
            )
        },
        [
            clip("webvid/7", "7.mp4", "test"),
            clip("webvid/8", "8.mp4", "test"),
            clip("ss2/7", "7.webm", "test"),
            clip("ss2/9", "9.webm", "test"),
            query("query/webvid/1", "7.mp4", "at night", "webvid/8"),
            query("query/ss2/1", "7.webm", "drop it", "ss2/9"),
        ],
    ),
}


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())


def build(name, folder, media=None):
    """Write the sample, with empty media files. Returns the items that it should give."""
    items = SAMPLES[name].items
    write(folder, SAMPLES[name].files)
    write(media or folder, {item.path: b"" for item in items})
    return [item._replace(path=str((media or folder) / item.path)) for item in items]
