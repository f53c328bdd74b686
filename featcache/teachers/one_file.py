"""Running a feature's teacher on one file that is not in a dataset, such as a query's."""

import contextlib
import os
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from featcache.errors import InputError
from featcache.features.outcomes import WITH_VALUE, Outcome, Status
from featcache.features.spec import FeatureSpec
from featcache.features.values import Fields
from featcache.media.process import DecoderProcess
from featcache.media.requests import (
    Frame,
    PassingFault,
    Piece,
    Report,
    Request,
    Restart,
    Slots,
    Span,
)
from featcache.teachers import teacher_of
from featcache.teachers.base import Given, Runner

_IMAGES = (".jpg", ".jpeg", ".png", ".webp", ".bmp", ".tif", ".tiff", ".avif")
_WHOLE = Span()


def is_image(path: str | Path) -> bool:
    return str(path).lower().endswith(_IMAGES)


def encode_file(
    spec: FeatureSpec,
    path: str | Path,
    load: Callable[[], Runner],
    given: Given | None = None,
    span: Span = _WHOLE,
) -> Fields | Outcome:
    """The row that the file would have. An image counts as a video that shows only it."""
    if not os.path.isfile(path):
        raise InputError(f"There is no file {path}.")
    reads = teacher_of(spec).reads
    request = Request(
        os.path.abspath(path),
        samplings=(reads.frames,) if reads.frames else (),
        sample_rates=(reads.sample_rate,) if reads.sample_rate else (),
        span=span,
    )
    with contextlib.closing(DecoderProcess()) as decoder:  # it starts up while the model loads
        import torch

        from featcache.backbones.compute import true_float32

        with true_float32(), torch.inference_mode():
            runner, units = load(), []
            pieces = _still(request) if is_image(path) else decoder.decode(request)
            try:
                for piece in _from_the_start(pieces):
                    if isinstance(piece, Restart):
                        splitter = runner.splitter()
                        units = list(splitter.feed(given)) if given else []
                    elif not isinstance(piece, Report):
                        units += splitter.feed(piece)
                    elif (read := piece.video if reads.frames else piece.audio)[
                        0
                    ] not in WITH_VALUE:
                        return read
            except PassingFault as fault:
                raise InputError(str(fault)) from None
            units += splitter.finish()
            data, size = [unit.data for unit in units], runner.batch_size
            batches = (runner.encode(data[at : at + size]) for at in range(0, len(data), size))
            outputs = [output for batch in batches for output in batch]
    return runner.combine(outputs, [unit.note for unit in units])


def _from_the_start(pieces: Iterator[Piece]) -> Iterator[Piece]:
    yield Restart()
    yield from pieces


def _still(request: Request) -> Iterator[Piece]:
    from PIL import Image, ImageOps

    try:
        with Image.open(request.path) as image:
            upright = ImageOps.exif_transpose(image)
            if upright.mode.startswith("I;16"):  # Pillow would clip its levels
                upright = Image.fromarray((np.asarray(upright) >> 8).astype(np.uint8))
            white = Image.new("RGBA", upright.size, "white")
            pixels = np.array(Image.alpha_composite(white, upright.convert("RGBA")).convert("RGB"))
    except (OSError, ValueError, Image.DecompressionBombError) as error:
        raise InputError(f"Cannot read the image {request.path}: {error}") from None
    for sampling in request.samplings:
        count = 2 if sampling.rule == "pairs" else sampling.num_frames
        yield Frame(pixels, 0.0, {sampling: Slots(tuple(range(count)), count)})
    yield Report(audio=Outcome(Status.NO_AUDIO, "an image has no sound"))
