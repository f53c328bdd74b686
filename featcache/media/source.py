"""An open media file, read in passes over one stream at a time."""

import itertools
import os
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any

import av

from featcache.features.fingerprints import Signature, signature
from featcache.media.container import (
    DECODER_OPTIONS,
    MediaBytes,
    StreamKind,
    allows_jumps,
    choose_stream,
    describe,
    open_container,
)
from featcache.media.requests import Request
from featcache.media.scan import Packets, Scan, scan_file, scan_header

# The scan of the last large file, because its spans tend to be asked for one after another.
_last_scan: dict[tuple[str, Signature], Scan] = {}


class Source:
    """The file is opened once; each pass gets a decoder that has seen nothing before."""

    def __init__(self, request: Request, file: MediaBytes, on_progress: Callable[[], None]) -> None:
        self._file, self.on_progress = file, on_progress
        self._container = open_container(file)
        self._held: Packets | None = None
        self._used: set[StreamKind] = set()
        self._spent = False  # the container's packets have been read, and not held
        self.format = self._container.format.name
        self.allows_jumps = allows_jumps(self._container)
        self._identity, self._span = (
            (request.path, signature(os.fstat(file.fileno()))),
            request.span,
        )
        if scan := _last_scan.get(self._identity) or scan_header(file, self._container):
            self._take(scan)
        else:
            self._scan_packets()

    def _take(self, scan: Scan) -> None:
        self._file.check_reads()
        _last_scan.clear()
        if self._held is None:
            _last_scan[self._identity] = scan
        self.scan = scan.for_span(self._span)

    def _scan_packets(self) -> None:
        scan, self._held = scan_file(self._file, self._container)
        self._spent = self._held is None
        self._take(scan)

    def distrust_header(self) -> None:
        self._reopen()
        self._scan_packets()

    def _reopen(self) -> None:
        self._container.close()
        self._container = open_container(self._file)
        self._used.clear()

    def close(self) -> None:
        self._container.close()

    def stream(self, kind: StreamKind) -> Any:
        """For its metadata; valid until the next pass starts."""
        return choose_stream(self._container, kind)

    def start_pass(self, kind: StreamKind, threads: int = 1) -> "Pass":
        if self._spent or kind in self._used:
            self._reopen()
        self._used.add(kind)
        self._spent = self._held is None
        held = None if self._held is None else self._held[kind]
        return Pass(self.stream(kind), held, threads, self.on_progress)


class Pass:
    def __init__(
        self,
        stream: Any,
        held: list["av.Packet[Any]"] | None,
        threads: int,
        on_progress: Callable[[], None],
    ) -> None:
        self.stream, self.held, self._on_progress = stream, held, on_progress
        self.decoder = stream.codec_context
        self.decoder.thread_count = threads
        self.decoder.thread_type = "AUTO"
        self.decoder.options = self.decoder.options | DECODER_OPTIONS
        self.damage, self.bad_packets = "", 0

    @cached_property
    def tick_seconds(self) -> float:
        return float(self.stream.time_base)

    def packets(self) -> Iterator["av.Packet[Any]"]:
        """From the start, or from wherever the last seek led."""
        if self.held is not None:
            yield from self.held
            return
        try:
            yield from (
                packet for packet in self.stream.container.demux(self.stream) if packet.size
            )
        except av.FFmpegError as error:
            self.damage = self.damage or describe(error)

    def packets_from(self, pts: int) -> Iterator["av.Packet[Any]"] | None:
        """Packets that start at or before `pts`, or None if seeking there fails."""
        if self.held is not None:
            return self.packets()
        # Without an index, a seek can land a little late.
        for lead_seconds in (0, 2, 20):
            try:
                self.stream.container.seek(
                    pts - round(lead_seconds / self.tick_seconds), stream=self.stream
                )
            except av.FFmpegError:
                continue
            packets = self.packets()
            first = next(packets, None)
            if first is not None and first.pts is not None and first.pts <= pts:
                return itertools.chain([first], packets)
        return None

    def decode(self, packet: "av.Packet[Any] | None") -> list[Any]:
        """The frames that become ready; None drains the decoder. Errors are noted in `damage`."""
        self._on_progress()
        try:
            frames: list[Any] = self.decoder.decode(packet)
        except av.FFmpegError as error:
            self.damage = self.damage or describe(error)
            self.bad_packets += 1
            return []
        if any(frame.is_corrupt for frame in frames):
            self.damage = self.damage or "a frame is corrupt"
        return frames

    def frames(self, packets: Iterator["av.Packet[Any]"]) -> Iterator[Any]:
        """Every frame. A recording may start inside a GOP; errors in that part are not damage."""
        key, started = None, False
        for packet in packets:
            key = packet if key is None and packet.is_keyframe else key
            frames = self.decode(packet)
            if not started and (key is None or (packet.pts or 0) < (key.pts or 0)):
                self.damage = ""
            elif packet is not key:
                started = True
            yield from frames
        yield from self.decode(None)
