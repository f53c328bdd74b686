"""One pass over a file's packets, without decoding: what it holds, and whether it is whole."""

import os
import re
import struct
from array import array
from dataclasses import dataclass, field, replace
from operator import attrgetter
from typing import Any

import av
import av.container
import numpy as np

from featcache.media.container import (
    MediaBytes,
    StreamKind,
    allows_jumps,
    choose_stream,
    describe,
    logged_errors,
)
from featcache.media.limits import check_length
from featcache.media.requests import Span

SPAN_MARGIN_SECONDS = 2.0  # covers reordered frames and the offset between streams
NO_STAMP = np.iinfo(np.int64).min
PACKET = np.dtype([(name, np.int64) for name in ("pts", "duration", "size", "key", "hidden")])
Packets = dict[StreamKind, list["av.Packet[Any]"]]

_LONG_FRAMES = 2000
# A small file's packets are kept, so that it is demuxed only once.
_HOLD_BYTES, _HOLD_PACKETS = 32 * 2**20, 20_000


@dataclass
class Scan:
    video_packets: np.ndarray = field(default_factory=lambda: np.empty(0, PACKET))
    audio_seconds: float = 0.0
    kinds: set[StreamKind] = field(default_factory=set)  # the streams that have packets
    damage: str = ""
    intact_seconds: float = 0.0  # how far every stream runs before the first sign of damage
    irregular: bool = False  # the video must be decoded from its start
    even: range | None = None  # the frames' stamps, if the header stands in for the packets

    def for_span(self, span: Span) -> "Scan":
        """Damage that comes well after a span is nothing to it."""
        spared = span.end is not None and span.end + SPAN_MARGIN_SECONDS < self.intact_seconds
        return replace(self, damage="") if spared else self


def scan_header(file: MediaBytes, container: av.container.InputContainer) -> Scan | None:
    """For a long, whole MP4 of constant frame rate. Going through an hour's packets takes twice as
    long as decoding twelve frames."""
    video, audio = choose_stream(container, "video"), choose_stream(container, "audio")
    if video is None or video.frames < _LONG_FRAMES or "mp4" not in container.format.name:
        return None
    streams, entries = [video, *filter(None, [audio])], video.index_entries
    counted = len(entries) == video.frames and all(len(each.index_entries) for each in streams)
    if not counted or None in (video.start_time, *(each.duration for each in streams)):
        return None
    lasts = (each.index_entries[len(each.index_entries) - 1] for each in streams)
    if max(last.pos + last.size for last in lasts) > os.fstat(file.fileno()).st_size:
        return None
    step, rest = divmod(video.duration, video.frames)
    if rest or not step or not entries[0].is_keyframe or entries[0].is_discard:
        return None
    if (np.diff(np.fromiter(map(attrgetter("timestamp"), entries), np.int64)) != step).any():
        return None
    lengths = [float(each.duration * each.time_base) for each in streams]
    check_length(max(lengths))
    return Scan(
        audio_seconds=sum(lengths[1:]),
        kinds={each.type for each in streams},
        even=range(video.start_time, video.start_time + video.duration, step),
    )


def scan_file(
    file: MediaBytes, container: av.container.InputContainer
) -> tuple[Scan, Packets | None]:
    """The scan, and the packets themselves if the file is small."""
    kinds: tuple[StreamKind, ...] = ("video", "audio")
    streams = {kind: stream for kind in kinds if (stream := choose_stream(container, kind))}
    kind_of = {stream.index: kind for kind, stream in streams.items()}
    size = os.fstat(file.fileno()).st_size
    held: Packets | None = {kind: [] for kind in kinds} if size <= _HOLD_BYTES else None
    scan, table, audio_ticks = Scan(), array("q"), 0
    reached: dict[StreamKind, list[int]] = {}  # the first and the last stamp before any damage
    if not streams:
        return scan, None
    with logged_errors() as logs:
        try:
            for count, packet in enumerate(container.demux(list(streams.values()))):
                if not packet.size:
                    continue
                kind = kind_of[packet.stream_index]
                scan.kinds.add(kind)
                if packet.is_corrupt:
                    # The mark is also put on a clean join, and on the end of a piped WAV.
                    if allows_jumps(container) or container.format.name == "wav":
                        scan.irregular = True
                    else:
                        scan.damage = "a packet is cut short"
                if packet.pts is not None and not (logs or scan.damage):
                    reached.setdefault(kind, [packet.pts, 0])[1] = packet.pts
                if kind == "video":
                    pts, key = NO_STAMP if packet.pts is None else packet.pts, packet.is_keyframe
                    if key and table and packet.has_sidedata("new_extradata"):
                        scan.irregular = True
                    table.extend((pts, packet.duration or 0, packet.size, key, packet.is_discard))
                else:
                    audio_ticks += packet.duration or 0
                held = held if count < _HOLD_PACKETS else None
                if held is not None:
                    held[kind].append(packet)
        except av.FFmpegError as error:
            scan.damage = describe(error)
    complaints = [message for _, source, message in logs if source == container.format.name]
    if complaints and not allows_jumps(container):
        scan.damage = complaints[0].strip()
    scan.damage = scan.damage or _missing_bytes(file, size, list(streams.values()))
    lengths = [(last - first) * streams[kind].time_base for kind, (first, last) in reached.items()]
    scan.intact_seconds = float(min(lengths, default=0))
    scan.video_packets = np.frombuffer(table, PACKET)
    if "audio" in streams:
        scan.audio_seconds = float(audio_ticks * streams["audio"].time_base)
    check_length(scan.audio_seconds)
    if not allows_jumps(container):
        check_length(float(max(lengths, default=0)))
    return scan, held


def _missing_bytes(file: MediaBytes, size: int, streams: list[Any]) -> str:
    """A cut that falls between packets shows only in the sizes that the file declares."""
    head = os.pread(file.fileno(), 8, 0)
    byte_order = {b"RIFF": "little", b"FORM": "big"}.get(head[:4])
    declared = int.from_bytes(head[4:], "big" if byte_order == "big" else "little")
    # Written to a pipe, a header holds a huge stand-in; some writers miscount their own header.
    if byte_order and size + 1024 < declared and declared % 2**31 not in _STAND_INS:
        return f"the file ends after {size:,} of its {declared + 8:,} bytes"
    if head.startswith(b"FLV"):
        field = re.search(rb"\x08filesize\0(.{8})", os.pread(file.fileno(), 4096, 0), re.DOTALL)
        if field and size + 1024 < (whole := struct.unpack(">d", field[1])[0]):
            return f"the file ends after {size:,} of its {whole:,.0f} bytes"
    for stream in streams:
        entries = stream.index_entries
        if len(entries) and (needed := entries[len(entries) - 1].pos) >= size:
            return f"the file ends after {size:,} of at least {needed:,} bytes"
    return ""


_STAND_INS = {*range(2**7), *range(2**31 - 2**13, 2**31)}
