"""The sampled frames of a file: planned where its index allows, else by a full decode."""

import itertools
import re
from collections.abc import Generator, Iterable

import av
import numpy as np

from featcache.features.outcomes import OK, Outcome, Status
from featcache.media.container import logged_errors
from featcache.media.even import EvenIndex
from featcache.media.limits import check_frame
from featcache.media.pictures import Display
from featcache.media.requests import Frame, Request, Restart
from featcache.media.sampling import Picks, Timeline, pick_frames
from featcache.media.scan import NO_STAMP, SPAN_MARGIN_SECONDS
from featcache.media.sequential import measure
from featcache.media.source import Pass, Source
from featcache.media.sparse import FrameIndex, PlanError


def first_frame_pts(source: Source) -> int | None:
    """The stamp of the first frame that a player shows; None if there is none, or it has none."""
    if source.scan.even:
        return source.scan.even.start
    packets = source.scan.video_packets
    shown = packets["pts"][packets["hidden"] == 0]
    if len(shown) and packets["key"][0] and NO_STAMP < packets["pts"][0] == packets["pts"].min():
        return int(shown.min())
    # The file starts inside a GOP, so only the decoder knows which frames it can show.
    video = source.start_pass("video")
    return next((frame.pts for frame in video.frames(video.packets())), None)


def video_pieces(
    source: Source, request: Request, first_pts: int | None
) -> Generator[Frame | Restart, None, Outcome]:
    decoder = source.stream("video").codec_context
    check_frame(decoder.width, decoder.height)
    if source.scan.even:
        try:
            video = source.start_pass("video", request.threads)
            return (yield from _planned(video, request, EvenIndex(source.scan.even, video)))
        except PlanError:
            yield Restart()
        source.distrust_header()
        first_pts = first_frame_pts(source)
    if first_pts is not None and FrameIndex.fits(source):
        try:
            video = source.start_pass("video", request.threads)
            return (yield from _planned(video, request, FrameIndex(source, first_pts)))
        except PlanError:
            yield Restart()
    return (yield from _sequential(source, request))


def _planned(
    video: Pass, request: Request, index: EvenIndex | FrameIndex
) -> Generator[Frame, None, Outcome]:
    picks = pick_frames(index.timeline, request.samplings, request.span)
    if not picks:
        return _past_the_end(index.timeline)
    yield from _shown(
        index.decode(video, list(picks)), picks, index.timeline, Display(video.stream)
    )
    return OK


def _sequential(source: Source, request: Request) -> Generator[Frame, None, Outcome]:
    # Frames are picked once the duration is known, which is after the last has gone by. Keeping
    # those that the packets suggest usually saves a second pass. One thread, because what a
    # decoder makes of damage depends on how many it has.
    video = source.start_pass("video")
    display = Display(video.stream)
    likely = pick_frames(_likely_timeline(source), request.samplings, request.span)
    near = {number + step for number in likely for step in (-1, 0, 1)}
    until_seconds = (request.span.end or np.inf) + SPAN_MARGIN_SECONDS
    timeline, kept = measure(video, source.allows_jumps, near, until_seconds)
    damage = source.scan.damage or video.damage
    if timeline is None:
        _check_refused_size(source)
        return Outcome(Status.UNREADABLE, f"no frame decodes: {damage or 'the stream is empty'}")
    picks = pick_frames(timeline, request.samplings, request.span)
    if not picks:
        return Outcome(Status.UNREADABLE, damage) if damage else _past_the_end(timeline)
    frames: Iterable[av.VideoFrame] = (kept[number] for number in picks)
    if not kept.keys() >= picks.keys():
        kept.clear()
        video = source.start_pass("video")
        numbered = zip(range(max(picks) + 1), video.frames(video.packets()), strict=False)
        frames = (frame for number, frame in numbered if number in picks)
    yield from _shown(frames, picks, timeline, display)
    if damage:
        return Outcome(Status.DAMAGED, f"{damage}; {timeline.duration_seconds:.1f} s of video read")
    return OK


def _check_refused_size(source: Source) -> None:
    """A decoder that meets a frame past the limit says so only in its log."""
    video = source.start_pass("video")
    with logged_errors() as logs:
        for packet in itertools.islice(video.packets(), 4):
            video.decode(packet)
    if size := re.search(r"Picture size (\d+)x(\d+)", "".join(message for *_, message in logs)):
        check_frame(int(size[1]), int(size[2]))


def _likely_timeline(source: Source) -> Timeline:
    packets, stream = source.scan.video_packets, source.stream("video")
    if (packets["pts"] == NO_STAMP).any():
        return Timeline.of(np.arange(len(packets)) / float(stream.guessed_rate or 25), 0)
    tick = float(stream.time_base)
    return Timeline.of(np.sort(packets["pts"]) * tick, packets["duration"][-1] * tick)


def _shown(
    frames: Iterable[av.VideoFrame], picks: Picks, timeline: Timeline, display: Display
) -> Generator[Frame, None, None]:
    for frame, (number, slots) in zip(frames, picks.items(), strict=True):
        for square in {sampling.square_pixels for sampling in slots}:
            served = {each: at for each, at in slots.items() if each.square_pixels == square}
            yield Frame(display.show(frame, square), float(timeline.times_seconds[number]), served)


def _past_the_end(timeline: Timeline) -> Outcome:
    reason = f"the span starts after the video ends, at {timeline.duration_seconds:.2f} s"
    return Outcome(Status.NO_VIDEO, reason)
