"""Public benchmarks, read from their own annotation files. Each is a module and a line below."""

from featcache.datasets.benchmarks import (
    audiocaps,
    charades,
    clotho,
    covr,
    didemo,
    lsmdc,
    msrvtt,
    msvd,
    sound_classes,
    vatex,
)
from featcache.datasets.benchmarks.benchmark import Benchmark

BENCHMARKS: dict[str, Benchmark] = {
    "msrvtt-9k": msrvtt.NINE_K,
    "msrvtt-7k": msrvtt.SEVEN_K,
    "msrvtt-7k-1ka": msrvtt.SEVEN_K_1KA,
    "msvd": msvd.MSVD,
    "vatex": vatex.VATEX,
    "didemo": didemo.DIDEMO,
    "charades": charades.CHARADES,
    "lsmdc": lsmdc.LSMDC,
    "audiocaps": audiocaps.OFFICIAL,
    "audiocaps-dedup": audiocaps.DEDUPLICATED,
    "clotho": clotho.CLOTHO,
    "esc50": sound_classes.ESC50,
    "urbansound8k": sound_classes.URBANSOUND8K,
    "webvid-covr": covr.WEBVID,
    "dense-webvid-covr": covr.DENSE_WEBVID,
    "covr-r": covr.COVR_R,
}
