"""Real footage re-encoded as 10 s of 720p H.264 at 30 fps."""

from pathlib import Path

import ffmpeg

from benchmarks.harness import WORK, data

_COPIES = 4


def clips_720p(gop: int) -> list[Path]:
    """Each encode is saved under several titles, so that no tool can see the copies as one."""
    sources = [*sorted(data("audiocaps-video").glob("*.mp4")), data("msrvtt-sound/video9771.mp4")]
    sources += [data("demo/nasa_13013.mp4"), data("demo/tears_of_steel.webm")]
    folder = WORK / f"720p-gop{gop}"
    folder.mkdir(parents=True, exist_ok=True)
    clips = []
    for number, source in enumerate(sources):
        copies = [folder / f"{copy}-{number}.mp4" for copy in range(_COPIES)]
        if not copies[-1].exists():
            video = ffmpeg.input(str(source), stream_loop=-1)["v:0"].filter("fps", 30)
            video = video.filter("scale", 1280, 720).filter("setsar", 1)
            options = {"t": 10, "g": gop, "sc_threshold": 0, "pix_fmt": "yuv420p"}
            video.output(str(copies[0]), vcodec="libx264", **options).overwrite_output().run(
                quiet=True
            )
            for copy in copies[1:]:
                remux = ffmpeg.input(str(copies[0])).output(
                    str(copy), c="copy", metadata=f"title={copy.stem}"
                )
                remux.overwrite_output().run(quiet=True)
        clips += copies
    return sorted(clips)
