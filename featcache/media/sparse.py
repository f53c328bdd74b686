"""Decoding only what the wanted frames depend on, planned from the packet index."""

import itertools
from collections.abc import Iterable, Iterator
from typing import Any

import av
import numpy as np
from numpy.typing import NDArray

from featcache.media.sampling import Timeline
from featcache.media.scan import NO_STAMP
from featcache.media.source import Pass, Source

# Their decoders can skip the frames that no other frame refers to.
_SKIPPING = {"h264", "hevc", "mpeg1video", "mpeg2video", "mpeg4"}
PLANNABLE = _SKIPPING | {"av1", "vp8", "vp9", "prores", "mjpeg", "dnxhd", "dvvideo"}
_SEEK_BEYOND_PACKETS = 200
JUMP_SECONDS = 10  # in a broadcast format, a longer gap is a restart of the clock


class PlanError(Exception):
    """The decoder did not do what the index promised; the file needs a full decode."""


class FrameIndex:
    """A video's frames according to its packets, for files where one packet is one frame."""

    def __init__(self, source: Source, first_pts: int) -> None:
        self._packets = source.scan.video_packets
        pts = self._packets["pts"]
        shown = np.flatnonzero((self._packets["hidden"] == 0) & (pts >= first_pts))
        self._order = shown[np.argsort(pts[shown])]  # frame number -> packet number
        self._keys = np.flatnonzero(self._packets["key"])
        tick = float(source.stream("video").time_base)
        last = self._packets[self._order[-1]]
        self.timeline = Timeline.of((pts[self._order] - first_pts) * tick, last["duration"] * tick)

    @staticmethod
    def fits(source: Source) -> bool:
        stream, pts = source.stream("video"), source.scan.video_packets["pts"]
        codec = stream.codec_context.codec.canonical_name
        # AVI and ASF store no display times, so FFmpeg only guesses those of reordered frames.
        guessed = source.format in ("avi", "asf") and stream.codec_context.has_b_frames
        if source.scan.damage or source.scan.irregular or guessed or codec not in PLANNABLE:
            return False
        if (pts == NO_STAMP).any() or len(np.unique(pts)) < len(pts):
            return False
        key_steps = np.diff(pts[source.scan.video_packets["key"] == 1])
        longest_gap = np.abs(np.diff(pts)).max(initial=0) * stream.time_base
        return bool((key_steps > 0).all()) and not (
            source.allows_jumps and longest_gap > JUMP_SECONDS
        )

    def decode(self, video: Pass, numbers: list[int]) -> Iterator[av.VideoFrame]:
        """The frames with these ascending numbers."""
        wanted, reader = self._order[numbers], _IndexedReader(video, self._packets)
        runs = itertools.starmap(reader.read, self._runs(wanted))
        return decode_runs(video, runs, set(self._packets["pts"][wanted].tolist()))

    def _runs(self, wanted: NDArray[np.intp]) -> list[tuple[int, int]]:
        """The stretches of packets to decode, each starting at a keyframe."""
        pts = self._packets["pts"]
        # By display time: in an open GOP, a frame shown before its keyframe needs the GOP before.
        by_time = np.searchsorted(pts[self._keys], pts[wanted], side="right")
        by_place = np.searchsorted(self._keys, wanted, side="right")
        keys = np.minimum(by_time, by_place) - 1
        if (keys < 0).any():
            raise PlanError
        runs: list[tuple[int, int]] = []
        for first, last in sorted(zip(self._keys[keys].tolist(), wanted.tolist(), strict=True)):
            if runs and first <= runs[-1][1]:
                runs[-1] = runs[-1][0], max(last, runs[-1][1])
            else:
                runs.append((first, last))
        return runs


def decode_runs(
    video: Pass, runs: Iterable[Iterator["av.Packet[Any]"]], wanted_pts: set[int]
) -> Iterator[av.VideoFrame]:
    """Each run starts at a keyframe."""
    expected = iter(sorted(wanted_pts))
    for packets in runs:
        for frame in _decode_run(video, packets, wanted_pts):
            if frame.pts in wanted_pts:
                if frame.pts != next(expected, None):
                    raise PlanError
                yield frame
    if next(expected, None) is not None:
        raise PlanError


def _decode_run(
    video: Pass, packets: Iterator["av.Packet[Any]"], wanted_pts: set[int]
) -> Iterator[av.VideoFrame]:
    skipping = video.decoder.codec.canonical_name in _SKIPPING
    key = next(packets)
    key_pts, latest = key.pts, None
    for packet in itertools.chain([key], packets, [None]):
        if skipping and packet is not None:
            needed = packet is key or packet.pts in wanted_pts
            video.decoder.skip_frame = "DEFAULT" if needed else "NONREF"
        for frame in video.decode(packet):
            false_key = frame.pts == key_pts and frame.pict_type != av.video.frame.PictureType.I
            if false_key or frame.pts is None or (latest is not None and frame.pts <= latest):
                raise PlanError
            latest = frame.pts
            if not video.damage:
                yield frame
        if video.damage:
            raise PlanError
    video.decoder.flush_buffers()


class _IndexedReader:
    """Packets by number, checked against the index wherever a seek was involved."""

    def __init__(self, video: Pass, packets: np.ndarray) -> None:
        self._video, self._packets = video, packets
        self._stream: Iterator[av.Packet[Any]] = video.packets()
        self._next = 0

    def read(self, first: int, last: int) -> Iterator["av.Packet[Any]"]:
        if self._video.held is not None:
            yield from self._video.held[first : last + 1]
            return
        pts = int(self._packets["pts"][first])
        if first - self._next > _SEEK_BEYOND_PACKETS:
            self._stream = self._video.packets_from(pts) or iter(())
        self._stream = itertools.dropwhile(lambda packet: packet.pts != pts, self._stream)
        for entry in self._packets[first : last + 1]:
            packet = next(self._stream, None)
            if packet is None or (packet.pts, packet.size) != (entry["pts"], entry["size"]):
                raise PlanError
            yield packet
        self._next = last + 1
