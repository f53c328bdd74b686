"""The vectors by which a report compares items, and their places on a map."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from featcache.features.outcomes import Status
from featcache.features.pooling import PooledRows
from featcache.features.reader import Feature
from featcache.features.snapshot import Snapshot
from featcache.features.values import Array

_TEACHERS = ("clip", "imagebind_video", "clap", "ast", "imagebind_audio")  # the first is best
_MAPPED = 3000


def spread_over(positions: Array, count: int) -> Array:
    """The same random ones each time, in order."""
    chosen = np.random.default_rng(0).choice(len(positions), min(count, len(positions)), False)
    sample: Array = positions[np.sort(chosen)]
    return sample


def _is_embedding(feature: Feature) -> bool:
    spec, segments = feature.spec, feature.rows.segments
    if spec.kind not in ("fixed", "ragged") or spec.per_caption or not segments:
        return False
    layout = segments[0].layout["values"]
    vectors = len(layout["shape"]) in (2, 3) and layout["shape"][-1] >= 8
    return vectors and np.dtype(layout["dtype"]).kind == "f" and not spec.inputs


@dataclass(frozen=True)
class Embeddings:
    name: str
    rows: PooledRows
    positions: Array  # of the items that have a value

    @classmethod
    def of(cls, data: Snapshot) -> "Embeddings | None":
        preferred = (name for teacher in _TEACHERS for name in data.made_by(teacher))
        for feature in map(data.__getitem__, dict.fromkeys([*preferred, *data])):
            if _is_embedding(feature):
                positions = np.flatnonzero(feature.rows.where(Status.OK) & ~data.items.is_query)
                if len(positions) > 1:
                    return cls(feature.name, PooledRows(feature), positions)
        return None

    @cached_property
    def mapped(self) -> Array:
        return spread_over(self.positions, _MAPPED)

    @cached_property
    def sample(self) -> Array:
        return self.rows.take(self.mapped)

    def on_map(self) -> tuple[Array, float]:
        """(items, 2) from 0 to 1 along the two main axes, and their share of the variance."""
        centred = self.sample - self.sample.mean(0)
        variances, axes = np.linalg.eigh(centred.T @ centred)
        places = centred @ axes[:, :-3:-1]
        places = (places - places.min(0)) / np.ptp(places, axis=0).clip(1e-6)
        return places, float(variances[-2:].sum() / max(variances.sum(), 1e-12))
