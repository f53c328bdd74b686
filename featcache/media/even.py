"""Decoding the wanted frames of a video whose header says that they are evenly spaced."""

import itertools
from collections.abc import Iterator
from typing import Any

import av
import numpy as np

from featcache.media.sampling import Timeline
from featcache.media.source import Pass
from featcache.media.sparse import PLANNABLE, PlanError, decode_runs


class EvenIndex:
    """Only the packets near those frames are read, and each is checked against the header."""

    def __init__(self, stamps: range, video: Pass) -> None:
        if video.decoder.codec.canonical_name not in PLANNABLE:
            raise PlanError
        # A cut without re-encoding drops the last B-frames, and the header hides those gaps.
        last = [packet.pts for packet in video.packets_from(stamps[-1]) or ()]
        if not last or set(last) != set(stamps[-len(last) :]):
            raise PlanError
        self._stamps, tick = stamps, video.tick_seconds
        self.timeline = Timeline.of(
            np.arange(len(stamps), dtype=np.float64) * stamps.step * tick, stamps.step * tick
        )

    def decode(self, video: Pass, numbers: list[int]) -> Iterator[av.VideoFrame]:
        entries = video.stream.index_entries
        for _, group in itertools.groupby(
            numbers, lambda n: entries.search_timestamp(entries[n].timestamp)
        ):
            wanted = {self._stamps[number] for number in group}
            yield from decode_runs(video, [self._run(video, set(wanted))], wanted)

    def _run(self, video: Pass, lacking: set[int]) -> Iterator["av.Packet[Any]"]:
        last = max(lacking)
        for number, packet in enumerate(video.packets_from(min(lacking)) or ()):
            pts = packet.pts
            foreign = pts is None or pts not in self._stamps or packet.has_sidedata("new_extradata")
            if (
                foreign
                or (packet.dts or 0) > last + 16 * self._stamps.step
                or not (number or packet.is_keyframe)
            ):
                break
            yield packet
            lacking -= {pts}
            if not lacking:
                return
        raise PlanError
