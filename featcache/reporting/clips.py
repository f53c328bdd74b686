"""Single items as a report shows them: their texts, and the frames that a teacher was given."""

import base64
import contextlib
import io
import os
import time
from dataclasses import dataclass
from functools import partial

import numpy as np
from PIL import Image

from featcache.datasets import Item
from featcache.features.fingerprints import digest_file, span_fingerprint
from featcache.features.outcomes import WITH_VALUE
from featcache.features.snapshot import Snapshot
from featcache.features.values import Transcript, to_value
from featcache.media.process import DecoderProcess
from featcache.media.requests import Frame, PassingFault, Request, Restart, Sampling, Span
from featcache.reporting.coverage import reads_of

_FRAMES_SHOWN, _THUMBNAIL = 12, (192, 128)
_TEXTS_SHOWN = 6
_DECODING_SECONDS = 20.0  # after which the rest go without pictures


def data_url(kind: str, content: bytes) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


@dataclass(frozen=True)
class Picture:
    url: str
    time_seconds: float


@dataclass(frozen=True)
class Clip:
    item: Item
    texts: dict[str, str]  # transcripts and descriptions, by feature
    pictures: list[Picture]
    no_pictures: str  # why


class Clips:
    def __init__(self, data: Snapshot, decoder: DecoderProcess) -> None:
        self._data, self._decoder, self._spent = data, decoder, 0.0
        self.sampled_by: str | None = None
        self._sampling = Sampling(_FRAMES_SHOWN)
        for name in [*data.made_by("clip"), *data]:
            if (reads := reads_of(data[name].spec)) and reads.frames and not self.sampled_by:
                self.sampled_by, self._sampling = name, reads.frames

    def whole(self, position: int) -> Clip:
        return self._clip(position, self._sampling)

    def glimpse(self, position: int) -> Clip:
        return self._clip(position, Sampling(1))

    def _clip(self, position: int, sampling: Sampling) -> Clip:
        item, started = self._data.items[position], time.monotonic()
        why, pictures = self._obstacle(position, item), []
        if not why:
            pictures = self._pictures(item, sampling)
        self._spent += time.monotonic() - started
        return Clip(item, self._texts(position), pictures, why)

    def _obstacle(self, position: int, item: Item) -> str:
        """Pictures of another content than the features' would mislead."""
        if self._spent > _DECODING_SECONDS:
            return "Not decoded, to save time."
        if not item.path:
            return "It was imported without a file."
        content = self._data.items.fingerprints("media")[position].as_py()  # none if imported
        with contextlib.suppress(OSError):
            if os.path.isfile(item.path):
                now = span_fingerprint(digest_file(item.path), item.start_seconds, item.end_seconds)
                return (
                    "" if content in (now, None) else "The file has changed since it was extracted."
                )
        return "The file is not there."

    def _pictures(self, item: Item, sampling: Sampling) -> list[Picture]:
        request = Request(item.path, (sampling,), span=Span(item.start_seconds, item.end_seconds))
        pictures: list[Picture] = []
        with contextlib.suppress(PassingFault):
            for piece in self._decoder.decode(request):
                if isinstance(piece, Restart):
                    pictures = []
                elif isinstance(piece, Frame):
                    shown = np.linspace(0, piece.place.total - 1, _FRAMES_SHOWN).round()
                    if np.isin(piece.place.indices, shown).any():
                        pictures.append(_picture(piece))
        return pictures

    def _texts(self, position: int) -> dict[str, str]:
        texts = {}
        for feature in map(self._data.__getitem__, self._data):
            spec, rows = feature.spec, feature.rows
            first, end = self._data.items.offsets(spec.subject)[position : position + 2].tolist()
            if spec.kind in ("text", "transcript") and first < end:
                status, reason = rows.outcome(first)
                texts[feature.name] = f"({reason})"
                if status in WITH_VALUE:
                    value = to_value(spec.kind, partial(rows.field, first))
                    texts[feature.name] = (
                        value.text if isinstance(value, Transcript) else str(value)
                    )
        return dict(list(texts.items())[:_TEXTS_SHOWN])


def _picture(frame: Frame) -> Picture:
    image = Image.fromarray(frame.pixels)
    image.thumbnail(_THUMBNAIL)
    image.save(file := io.BytesIO(), "JPEG", quality=75)
    return Picture(data_url("jpeg", file.getvalue()), frame.time_seconds)
