"""Past a stated limit, a small file that stands for a huge one is refused in little memory."""

import json
import struct
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from hypothesis import given
from hypothesis import strategies as st

from featcache.datasets import limits, load_dataset
from tests.making import write_wav

# Its data may grow by 300 MB once the libraries are loaded.
CAPPED = """
import json, resource, sys, psutil, pyarrow.parquet, featcache.media.read
from featcache import FeatcacheError
from featcache.datasets import load_dataset
from featcache.media import read_audio, read_frames
resource.setrlimit(resource.RLIMIT_DATA, (psutil.Process().memory_info().data + 300 * 2**20,) * 2)
for path in sys.argv[1:]:
    try:
        {"gif": read_frames, "wav": read_audio}.get(path[-3:], load_dataset)(path)
    except FeatcacheError as error:
        print(error)
"""


def gif(width, height):
    screen = b"GIF89a" + struct.pack("<HHBBB", width, height, 0x80, 0, 0) + b"\0\0\0\xff\xff\xff"
    return screen + b",\0\0\0\0\1\0\1\0\0\2\2D\1\0" * 3 + b";"


def test_files_past_each_limit_are_refused_under_a_memory_cap(tmp_path):
    (tmp_path / "wide.gif").write_bytes(gif(16_000, 16_000))
    write_wav(tmp_path / "long.wav", np.zeros(400_000), rate=1)
    for name, start in (("row.csv", b"id,caption\na,b\nc,"), ("row.jsonl", b'{"id": "a"}\n{"')):
        with (tmp_path / name).open("wb") as file:
            file.write(start)
            file.truncate(2**31)
    (tmp_path / "text.csv").write_text("id,caption\na," + "x" * 200_000)
    (tmp_path / "text.jsonl").write_text(json.dumps({"id": "a", "text": "x" * 100_001}))
    repeated = pa.DictionaryArray.from_arrays([0] * 5000, ["x" * 10**6])
    table = pa.table({"id": range(5000), "caption": repeated})
    pq.write_table(table, tmp_path / "text.parquet", store_schema=False)
    pq.write_table(pa.table({"id": [1], "other": ["x" * 10**7]}), tmp_path / "row.parquet")
    expected = {
        "wide.gif": "16,000 x 16,000 are past the limit",
        "long.wav": "longer than the limit of 100 hours",
        "row.csv": "row 3: the row is past the limit of 4 MB",
        "row.jsonl": "row 2: the row is past the limit of 4 MB",
        "row.parquet": "the row is past the limit of 4 MB",
        "text.csv": "row 2: a cell is past the limit of 100,000 characters",
        "text.jsonl": "row 1: the text is past the limit of 100,000 characters",
        "text.parquet": "row 1: the caption is past the limit of 100,000 characters",
    }
    command = [sys.executable, "-c", CAPPED, *expected]
    lines = subprocess.check_output(command, cwd=tmp_path, text=True, timeout=60).splitlines()
    for line, message in zip(lines, expected.values(), strict=True):
        assert message in line


def test_a_text_at_the_limit_is_read(tmp_path):
    (tmp_path / "a.csv").write_text("id,caption\na," + "é" * 100_000, "utf-8")
    assert len(load_dataset(tmp_path / "a.csv").items[0].captions[0]) == 100_000


@given(lengths=st.lists(st.integers(0, 12), max_size=8))
def test_the_first_long_line_is_found_wherever_the_blocks_fall(tmp_path_factory, lengths):
    path = tmp_path_factory.getbasetemp() / "lines"
    path.write_text("\n".join("x" * length for length in lengths))
    expected = next((number for number, n in enumerate(lengths, 1) if n > 10), None)
    assert limits.first_long_line(path, 10) == expected
