"""Opening a file so that FFmpeg can reach nothing else, and hearing its complaints."""

import contextlib
import io
import os
import threading
from collections.abc import Callable, Iterator
from typing import Any, Literal

import av
import av.container
import av.format
import av.stream

from featcache.media.limits import MAX_PIXELS
from featcache.media.requests import PassingFault

StreamKind = Literal["video", "audio"]

# Demuxers that hold their own media. Playlists and scripts (hls, concat, dash) are left out.
_FORMATS = (
    "aac,ac3,aiff,amr,apng,asf,au,av1,avi,caf,dv,eac3,flac,flv,gif,h264,hevc,ivf,m4v,matroska,mjpeg,"
    "mov,mp3,mpeg,mpegts,mpegvideo,mxf,nut,obu,ogg,rm,w64,wav,wv,yuv4mpegpipe"
)
_OPTIONS = {"format_whitelist": _FORMATS, "protocol_whitelist": "none"}
DECODER_OPTIONS = {"max_pixels": str(MAX_PIXELS)}  # opening a file decodes a little of it too
_log_lock = threading.Lock()


class MediaBytes(io.FileIO):
    """The open file that FFmpeg reads. It never sees the path, so no name can act as a URL."""

    def __init__(self, path: str, on_read: Callable[[], None]) -> None:
        try:
            super().__init__(path)
        except OSError as error:
            raise PassingFault(f"{error.strerror}: {path}") from None
        self.name = "media" + os.path.splitext(path)[1].encode("ascii", "ignore").decode()
        self._on_read = on_read
        self._read_error: OSError | None = None

    def read(self, size: int | None = -1, /) -> bytes:
        self._on_read()
        try:
            return super().read(size)
        except OSError as error:
            self._read_error = error
            return b""

    def seek(self, offset: int, whence: int = os.SEEK_SET, /) -> int:
        try:
            return super().seek(offset, whence)
        except OSError:  # a broken header can point before the start
            return -1

    def check_reads(self) -> None:
        """FFmpeg takes a failed read for the end of the file, so ask before judging the file."""
        if self._read_error:
            raise PassingFault(f"reading failed: {self._read_error.strerror}")


def open_container(file: MediaBytes) -> av.container.InputContainer:
    return _open(file, _OPTIONS)


def _open(file: MediaBytes, options: dict[str, str]) -> av.container.InputContainer:
    file.seek(0)
    return av.open(
        file,
        "r",
        options=DECODER_OPTIONS,
        container_options=options,
        buffer_size=2**17,
        metadata_errors="replace",
    )


def declared_seconds(file: MediaBytes) -> float:
    """The length in the header, or 0. No decoder is opened for it."""
    options = _OPTIONS | {"codec_whitelist": "none", "probesize": "4096", "analyzeduration": "1"}
    try:
        with _open(file, options) as container:
            return max(0, container.duration or 0) / av.time_base
    except av.FFmpegError:
        return 0


def choose_stream(container: av.container.InputContainer, kind: StreamKind) -> Any:
    """The stream that a player would play, or None. Cover art is not video."""
    stills = av.stream.Disposition.attached_pic | av.stream.Disposition.timed_thumbnails
    streams = [s for s in getattr(container.streams, kind) if not s.disposition & stills]
    best = container.streams.best(kind)
    return next((s for s in streams if best and s.index == best.index), next(iter(streams), None))


def allows_jumps(container: av.container.InputContainer) -> bool:
    """Broadcast formats may restart their clock; a player plays straight through."""
    return av.format.Flags.ts_discont in av.format.Flags(container.format.flags)


def describe(error: av.FFmpegError) -> str:
    """What is wrong with the file, for an error that is the file's fault."""
    if isinstance(error, MemoryError):
        raise PassingFault("out of memory while decoding") from error
    return str(error.strerror).lower()


@contextlib.contextmanager
def logged_errors() -> Iterator[list[tuple[int, str, str]]]:
    """(level, source, message) of FFmpeg's errors. Some demuxers report damage only here."""
    with _log_lock:  # the log's settings are global
        level, skip_repeated = av.logging.get_level(), av.logging.get_skip_repeated()
        av.logging.set_level(av.logging.ERROR)
        av.logging.set_skip_repeated(False)
        try:
            with av.logging.Capture() as logs:
                yield logs
        finally:
            av.logging.set_level(level)
            av.logging.set_skip_repeated(skip_repeated)
