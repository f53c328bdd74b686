"""The calls that run on workers."""

from collections.abc import Mapping

from distributed.system import MEMORY_LIMIT

from featcache.errors import FeatcacheError
from featcache.extraction.cluster import resident
from featcache.extraction.commits import Committer, Shape
from featcache.extraction.computing import StageResult, compute
from featcache.extraction.models import Models
from featcache.extraction.shards import Shard
from featcache.extraction.stages import gpu_memory_bytes, usable_cores
from featcache.media.process import DecoderProcess
from featcache.media.requests import DECODER_VERSION
from featcache.teachers import teacher_of


def memory_bytes(device: str) -> int:
    return gpu_memory_bytes(device) or int(MEMORY_LIMIT / resident.neighbours())


def durations(paths: list[bytes]) -> list[float]:
    decoder, seconds = resident.kept("durations", DecoderProcess), []
    for path in paths:
        resident.check_wanted()
        seconds.append(decoder.duration(path))
    return seconds


def compute_shard(shard: Shard, shapes: Mapping[str, Shape | None]) -> StageResult:
    models = resident.kept((shard.store, *shard.specs), lambda: _load(shard))
    return compute(shard, models, Committer(shard, shapes, early=False), resident.report)


def _load(shard: Shard) -> Models:
    if not shard.store.exists:
        raise FeatcacheError(
            f"A worker cannot see {shard.store.root}. The store, the media and the models must "
            "have the same paths on every host."
        )
    for spec in shard.specs.values():
        here = teacher_of(spec).versions() | {"decoder": DECODER_VERSION}
        for part, version in spec.versions.items():
            if here.get(part) != version:
                raise FeatcacheError(
                    f"{spec.teacher}: a worker has version {here.get(part)} of the {part}, and "
                    f"this run has {version}. Give them the same installation and code."
                )
    return Models(shard, threads=usable_cores())
