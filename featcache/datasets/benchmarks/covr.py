"""Composed video retrieval: WebVid-CoVR (Ventura et al., 2024), its dense version, and CoVR-R.

Only the edit is read. The other texts in these files describe the target.
"""

from collections.abc import Iterator
from functools import partial

from featcache.datasets.benchmarks.annotations import Annotations
from featcache.datasets.benchmarks.benchmark import Benchmark
from featcache.datasets.benchmarks.clip_files import stem
from featcache.datasets.benchmarks.entries import Clip, Query

_COVR_R = "merged_webvid_ss2.json"
_EXTENSIONS = {"webvid": ".mp4", "ss2": ".webm"}


def _webvid(table: str, annotations: Annotations) -> Iterator[Clip | Query]:
    if file := annotations.find(table):
        for number, (*videos, edit) in enumerate(file.rows("pth1", "pth2", "edit")):
            reference, target = (Clip(stem(video), f"{video}.mp4", "test") for video in videos)
            yield from (reference, target, Query(f"query/{number}", reference.id, edit, target.id))


def _covr_r(annotations: Annotations) -> Iterator[Clip | Query]:
    if not (file := annotations.find(_COVR_R)):
        return
    data = file.json()
    for sections in data if isinstance(data, list) else [data]:
        for section, rows in file.mapping(sections, "'webvid' or 'ss2'").items():
            if section not in _EXTENSIONS:
                raise file.error(f"expected the sections 'webvid' and 'ss2', not {section!r}.")
            columns = file.columns(rows, "id", "video_source", "video_target", "modification_text")
            for number, source, target, edit in zip(*columns, strict=True):
                if not edit:
                    raise file.error(f"{section} query {number} has no modification_text.")
                clips = _section_clip(section, source), _section_clip(section, target)
                yield from clips
                yield Query(f"query/{section}/{number}", clips[0].id, edit, clips[1].id)


def _section_clip(section: str, video: str) -> Clip:
    name = stem(video)  # both sections number their videos, so a number can be in both
    others = tuple(_EXTENSIONS.keys() - {section})
    return Clip(f"{section}/{name}", name + _EXTENSIONS[section], "test", never_in=others)


_WEBVID, _DENSE = "webvid8m-covr_test.csv", "dense-webvid8m-covr_test.csv"

WEBVID = Benchmark(partial(_webvid, _WEBVID), _WEBVID, clips={"test": 4886}, queries={"test": 2556})
DENSE_WEBVID = Benchmark(partial(_webvid, _DENSE), _DENSE)
COVR_R = Benchmark(_covr_r, _COVR_R, clips={"test": 4425}, queries={"test": 2634})
