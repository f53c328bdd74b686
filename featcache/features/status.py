"""What a store holds, read without any teacher."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from featcache.features.catalog import choose_dataset, dataset_names
from featcache.features.leases import pins
from featcache.features.outcomes import Status
from featcache.features.reader import Feature
from featcache.features.running import running
from featcache.features.snapshot import current_snapshot
from featcache.features.store import Store


@dataclass(frozen=True)
class FeatureStatus:
    key: str
    teacher: str
    model: str | None
    settings: dict[str, Any]
    value: str  # such as "float16 [12, 512]"
    outcomes: dict[str, int]  # items, or captions, by status
    size_bytes: int


@dataclass(frozen=True)
class DatasetStatus:
    source: str
    items: int
    captions: int
    features: dict[str, FeatureStatus]
    unfinished: bool  # the last extraction is under way, or was stopped


@dataclass(frozen=True)
class StoreStatus:
    store: str
    datasets: dict[str, DatasetStatus]
    pins: list[dict[str, str]]


def store_status(path: str | Path, name: str | None = None) -> StoreStatus:
    store = Store.existing(path)
    with running(store, "status"):
        names = [name] if name else dataset_names(store)
        datasets = {name: _dataset(store, name) for name in names}
    return StoreStatus(str(store.root), datasets, [p.model_dump() for p in pins(store).values()])


def _dataset(store: Store, name: str) -> DatasetStatus:
    latest, data = choose_dataset(store, name).entries[-1], current_snapshot(store, name)
    return DatasetStatus(
        source=latest.source,
        items=len(data),
        captions=len(data.items.fingerprints("captions")),
        features={feature: feature_status(data[feature]) for feature in data},
        unfinished=not latest.complete,
    )


def feature_status(feature: Feature) -> FeatureStatus:
    spec, rows = feature.spec, feature.rows
    value: str = spec.kind
    if spec.kind in ("fixed", "ragged") and rows.segments:
        layout = rows.segments[0].layout["values"]
        shape = ["n"] * (spec.kind == "ragged") + [str(side) for side in layout["shape"][1:]]
        value = f"{np.dtype(layout['dtype'])} [{', '.join(shape)}]"
    return FeatureStatus(
        key=spec.key,
        teacher=spec.teacher,
        model=spec.checkpoint.name if spec.checkpoint else None,
        settings=spec.settings,
        value=value,
        outcomes={s.value: count for s in Status if (count := int(rows.where(s).sum()))},
        size_bytes=sum(segment.size_bytes for segment in rows.segments),
    )
