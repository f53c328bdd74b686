"""Real footage encoded as the kinds of file that people have, at 30 fps. Kept between runs."""

from pathlib import Path
from typing import NamedTuple

import ffmpeg

from benchmarks.harness import WORK, data

H264 = {"vcodec": "libx264", "sc_threshold": 0}
HEVC = {"vcodec": "libx265", "preset": "superfast", "x265-params": "log-level=none:scenecut=0"}
VP9 = {"vcodec": "libvpx-vp9", "deadline": "realtime", "cpu-used": 8, "crf": 32, "b:v": 0}
AV1 = {"vcodec": "libsvtav1", "preset": 12}


class Kind(NamedTuple):
    height: int
    codec: dict[str, object]
    gop: int
    sources: int = 3
    seconds: int = 10
    loops: int = 1  # of the encode, end to end


KINDS = {
    "720p-gop60": Kind(720, H264, 60, sources=10),
    "720p-gop250": Kind(720, H264, 250, sources=10),
    "1080p": Kind(1080, H264 | {"preset": "faster"}, 250),
    "720p-hevc": Kind(720, HEVC, 250),
    "1080p-hevc": Kind(1080, HEVC, 60),
    "4k": Kind(2160, H264 | {"preset": "superfast"}, 60, sources=2, seconds=4),
    "720p-vp9": Kind(720, VP9, 128),
    "720p-av1": Kind(720, AV1, 160),
    "one-hour": Kind(360, H264, 250, sources=1, seconds=20, loops=180),
    "one-second": Kind(240, H264, 30, sources=10, seconds=1),
}


def clips(name: str, copies: int = 1) -> list[Path]:
    """Each encode is saved with several endings, so that no tool can see the copies as one."""
    sources = [*sorted(data("audiocaps-video").glob("*.mp4")), data("msrvtt-sound/video9771.mp4")]
    sources += [data("demo/nasa_13013.mp4"), data("demo/tears_of_steel.webm")]
    kind, folder = KINDS[name], WORK / name
    folder.mkdir(parents=True, exist_ok=True)
    found = []
    for number, source in enumerate(sources[::-1][: kind.sources]):
        paths = [folder / f"{copy}-{number}.mp4" for copy in range(copies)]
        if not paths[0].exists():
            _encode(source, kind, paths[0])
        for copy, path in enumerate(paths):
            if not path.exists():
                path.write_bytes(paths[0].read_bytes() + b"\0\0\0\x0cfree" + copy.to_bytes(4))
        found += paths
    return sorted(found, key=lambda path: int(path.stem.partition("-")[0]))


def _encode(source: Path, kind: Kind, path: Path) -> None:
    once, looped = path.with_name("once.mp4"), path.with_name("looped.mp4")
    video = ffmpeg.input(str(source), stream_loop=-1)["v:0"].filter("fps", 30)
    video = video.filter("scale", 2 * round(kind.height * 8 / 9), kind.height).filter("setsar", 1)
    options = {"t": kind.seconds, "g": kind.gop, "pix_fmt": "yuv420p", **kind.codec}
    video.output(str(once), **options).overwrite_output().run(quiet=True)
    whole = ffmpeg.input(str(once), stream_loop=kind.loops - 1).output(str(looped), c="copy")
    whole.overwrite_output().run(quiet=True)
    once.unlink()
    looped.rename(path)
