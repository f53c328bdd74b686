"""Answering one request: frames, then sound, then a report on both."""

import contextlib
import os
from collections.abc import Callable, Generator, Iterator
from typing import TypeVar

import av

from featcache.features.fingerprints import signature
from featcache.features.outcomes import OK, Outcome, Status
from featcache.media.audio import audio_pieces
from featcache.media.container import MediaBytes, StreamKind, declared_seconds, describe
from featcache.media.limits import TooLargeError
from featcache.media.requests import Frame, PassingFault, Piece, Report, Request, Restart, Sound
from featcache.media.source import Source
from featcache.media.video import first_frame_pts, video_pieces

_P = TypeVar("_P")
_Pieces = Generator[Frame | Sound | Restart, None, Report]


def decode(request: Request, on_progress: Callable[[], None] = lambda: None) -> Iterator[Piece]:
    """What is wrong with the file is in the report. Only a `PassingFault` is raised."""
    with MediaBytes(request.path, on_progress) as file:
        if os.fstat(file.fileno()).st_size == 0:
            report = _unreadable("the file is empty")
        elif request.header_only:
            report = Report(declared_seconds=declared_seconds(file))
        else:
            try:
                with contextlib.closing(Source(request, file, on_progress)) as source:
                    report = yield from _streams(source, request)
            except av.FFmpegError as error:
                report = _unreadable(f"not a media file, or a broken one: {describe(error)}")
            except TooLargeError as error:
                report = _unreadable(str(error))
        file.check_reads()
        if request.signature not in (None, signature(os.fstat(file.fileno()))):
            raise PassingFault("the file changed during the run")
    yield report


def _streams(source: Source, request: Request) -> _Pieces:
    if not source.scan.kinds:
        return _unreadable(source.scan.damage or "the file holds no video or audio")
    video, audio = _availability(source, "video"), _availability(source, "audio")
    first_pts = first_frame_pts(source) if video == OK else None
    origin = None if first_pts is None else float(first_pts * source.stream("video").time_base)
    if request.samplings and video == OK:
        video = yield from _contained(video_pieces(source, request, first_pts))
    if request.sample_rates and audio == OK:
        audio = yield from _contained(audio_pieces(source, request, origin))
    return Report(video, audio, source.scan.audio_seconds)


def _contained(pieces: Generator[_P, None, Outcome]) -> Generator[_P, None, Outcome]:
    """A stream that FFmpeg cannot convert leaves the outcome of the other as it is."""
    try:
        return (yield from pieces)
    except av.FFmpegError as error:
        return Outcome(Status.UNREADABLE, f"FFmpeg cannot convert the stream: {describe(error)}")
    except TooLargeError as error:
        return Outcome(Status.UNREADABLE, str(error))


def _availability(source: Source, kind: StreamKind) -> Outcome:
    stream = source.stream(kind)
    if kind not in source.scan.kinds:
        if stream is not None and source.scan.damage:
            return Outcome(Status.UNREADABLE, f"no {kind} could be read: {source.scan.damage}")
        return Outcome(Status(f"no_{kind}"), f"the file has no {kind} track")
    if stream.codec_context is None:
        return Outcome(Status.UNREADABLE, f"FFmpeg has no decoder for its {kind} track")
    return OK


def _unreadable(reason: str) -> Report:
    return Report(Outcome(Status.UNREADABLE, reason), Outcome(Status.UNREADABLE, reason))
