"""A file's sound as a stream of mono blocks, at any number of rates from one decode."""

import itertools
import math
from collections.abc import Generator, Iterator
from typing import Any

import av
import numpy as np
from numpy.typing import NDArray

from featcache.features.outcomes import OK, Outcome, Status
from featcache.media.limits import check_length
from featcache.media.requests import Request, Sound, Span
from featcache.media.source import Pass, Source
from featcache.media.sparse import JUMP_SECONDS

_BLOCK_SECONDS = 5
_LEAD_SECONDS = 1.0  # decoded on either side of a span, so that decoder and resampler settle
_MIN_GAP_SECONDS, _MAX_GAP_SECONDS = 0.1, 3600  # between these, a gap in time is silence
_CANCELLED_POWER = 0.02
_CHANNEL_WEIGHTS = {"FC": 1.0, "FL": 0.707, "FR": 0.707, "LFE": 0.0}  # FFmpeg's; others get 0.5
_MAX_STRAY_PACKETS = 2  # taggers leave bytes that are not sound around the frames of an MP3


def audio_pieces(
    source: Source, request: Request, origin_seconds: float | None
) -> Generator[Sound, None, Outcome]:
    """`origin_seconds` is the time of the first video frame, if there is one."""
    audio, packets, origin_seconds = _start(source, request.span, origin_seconds)
    max_gap = JUMP_SECONDS if source.allows_jumps else _MAX_GAP_SECONDS
    mixers: list[_Mixer] = []
    heard, position = False, 0.0
    for frame in audio.frames(packets):
        stamp = None if frame.pts is None else frame.pts * audio.tick_seconds
        if not mixers:
            origin_seconds = (stamp or 0.0) if origin_seconds is None else origin_seconds
            position = 0.0 if stamp is None else stamp - origin_seconds
            mixers = [_Mixer(rate, position, request.span) for rate in request.sample_rates]
        assert origin_seconds is not None
        gap = 0.0 if stamp is None else stamp - origin_seconds - position
        if abs(gap) > max_gap or gap < -_MIN_GAP_SECONDS:  # the clock restarted
            origin_seconds, gap = origin_seconds + gap, 0.0
        gap = gap if gap > _MIN_GAP_SECONDS else 0.0
        check_length(position + gap)
        for mixer in mixers:
            for sound in itertools.chain(mixer.pause(gap), mixer.add(frame)):
                heard = True
                yield sound
        position += gap + frame.samples / frame.sample_rate
        if request.span.end is not None and position > request.span.end + _LEAD_SECONDS:
            break
    for sound in itertools.chain.from_iterable(mixer.drain() for mixer in mixers):
        heard = True
        yield sound
    cut_short = request.span.end is None and _cut_short(source, position)
    stray_tags = (
        source.format in ("mp3", "aac") and heard and 0 < audio.bad_packets <= _MAX_STRAY_PACKETS
    )
    damage = source.scan.damage or cut_short or ("" if stray_tags else audio.damage)
    if heard:
        return (
            Outcome(Status.DAMAGED, f"{damage}; {position:.1f} s of sound read") if damage else OK
        )
    if damage:
        return Outcome(Status.UNREADABLE, f"no sound decodes: {damage}")
    return Outcome(Status.NO_AUDIO, "the audio track has no samples in this span")


def _start(
    source: Source, span: Span, origin_seconds: float | None
) -> tuple[Pass, Iterator["av.Packet[Any]"], float | None]:
    """A pass that begins shortly before the span, or at the start where times cannot be trusted."""
    audio = source.start_pass("audio")
    lead_in = (span.start or 0.0) - _LEAD_SECONDS
    first_pts = audio.stream.start_time
    if lead_in <= 0 or first_pts is None or (source.allows_jumps and source.format != "ogg"):
        return audio, audio.packets(), origin_seconds
    origin = first_pts * audio.tick_seconds if origin_seconds is None else origin_seconds
    pts = round((origin + lead_in) / audio.tick_seconds)
    packets = audio.packets_from(pts)
    if packets is None:
        audio = source.start_pass("audio")
        packets = audio.packets()

    def too_early(packet: "av.Packet[Any]") -> bool:
        return packet.pts is not None and packet.pts + (packet.duration or math.inf) <= pts

    return audio, itertools.dropwhile(too_early, packets), origin


def _cut_short(source: Source, end_seconds: float) -> str:
    """Where a header counts the samples exactly, that count is all that shows a cut."""
    stream = source.stream("audio")
    # An MP3 starts after 0 only if its encoder's tag, which holds the count, was found.
    counted = source.format == "flac" or (source.format == "mp3" and stream.start_time)
    declared = float((stream.duration or 0) * stream.time_base) if counted else 0
    return f"the file declares {declared:.1f} s" if 0 < end_seconds < declared - 0.1 else ""


class _Mixer:
    """Resamples to one rate, mixes to mono and cuts to the span."""

    def __init__(self, rate: int, start_seconds: float, span: Span) -> None:
        self._rate = rate
        self._position = round(start_seconds * rate)
        self._first = -math.inf if span.start is None else round(span.start * rate)
        self._last = math.inf if span.end is None else round(span.end * rate)
        self._resampler: av.AudioResampler | None = None
        self._form: tuple[str, str, int] | None = None

    def add(self, frame: av.AudioFrame) -> Iterator[Sound]:
        form = frame.format.name, frame.layout.name, frame.sample_rate
        if self._resampler is None or form != self._form:
            yield from self.drain()
            block_size = _BLOCK_SECONDS * self._rate
            self._resampler = av.AudioResampler("flt", frame.layout, self._rate, block_size)
            self._form = form
        for block in self._resampler.resample(frame):
            yield from self._emit(_mono(block))

    def pause(self, seconds: float) -> Iterator[Sound]:
        count, block = round(seconds * self._rate), _BLOCK_SECONDS * self._rate
        if count:
            yield from self.drain()
        for done in range(0, count, block):
            yield from self._emit(np.zeros(min(block, count - done), np.float32))

    def drain(self) -> Iterator[Sound]:
        if self._resampler is not None:
            for block in self._resampler.resample(None):
                yield from self._emit(_mono(block))
            self._resampler = None

    def _emit(self, samples: NDArray[np.float32]) -> Iterator[Sound]:
        start, self._position = self._position, self._position + len(samples)
        first, last = int(max(start, self._first)), int(min(self._position, self._last))
        if first < last:
            yield Sound(samples[first - start : last - start], self._rate, first / self._rate)


def _mono(block: av.AudioFrame) -> NDArray[np.float32]:
    """A weighted mean of the channels, unless they cancel: then the loudest alone."""
    weights = np.array([_CHANNEL_WEIGHTS.get(c.name, 0.5) for c in block.layout.channels], "f4")
    weights = weights / weights.sum() if weights.any() else np.ones_like(weights)
    samples = np.nan_to_num(block.to_ndarray(), nan=0, posinf=1, neginf=-1)
    channels: NDArray[Any] = samples.reshape(-1, len(weights))
    mono, powers = channels @ weights, np.einsum("ij,ij->j", channels, channels) * weights**2
    if mono @ mono < _CANCELLED_POWER * powers.sum():
        # The first of those about as loud, so that it is the same one from block to block.
        mono = channels[:, np.argmax(powers > powers.max() / 2)]
    clipped: NDArray[np.float32] = np.clip(mono, -1, 1)
    return clipped
