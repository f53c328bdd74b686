"""Stores of random values at the papers' sizes, for timing what reads them."""

import numpy as np

from featcache.datasets import Item
from featcache.features.catalog import DatasetHistory, Entry
from featcache.features.items import ItemTable
from featcache.features.outcomes import OK
from featcache.features.spec import FeatureSpec
from featcache.features.store import Store
from featcache.features.writer import FeatureWriter, Row

SHAPES = {
    "clip": (12, 512),
    "clip_text": (512,),
    "ast": (1213, 768),
    "clip_speech": (32, 512),
    "imagebind_video": (1024,),
    "imagebind_audio": (1024,),
}
ROLES = dict(
    zip(("frames", "text", "sound", "speech", "align_video", "align_audio"), SHAPES, strict=True)
)


def named_store(path, count, features, captions=1, segments=1, backend="zarr"):
    """`features` has, by name, a spec and a call that makes one row's fields."""
    (store := Store.at(path)).create()
    items = [
        Item(f"{n}", f"/{n}.mp4", captions=tuple(f"{n} {c}" for c in range(captions)))
        for n in range(count)
    ]
    table = ItemTable.of(items, [number.to_bytes(16) for number in range(count)])
    for spec, make_row in features.values():
        keys = table.fingerprints(spec.subject).to_pylist()
        writer, size = FeatureWriter(store, spec, backend), -(-len(keys) // segments)
        for first in range(0, len(keys), size):
            for key in keys[first : first + size]:
                writer.add(Row(key, OK, make_row()))
            writer.commit()
    history = DatasetHistory(store, "synthetic")
    entry = {"dataset": "synthetic", "source": "synthetic", "recipe": None, "complete": True}
    bindings = {name: spec for name, (spec, _) in features.items()}
    history.add(Entry(table=history.save_table(table), bindings=bindings, **entry))
    return path


def synthetic_store(path, count, names, **options):
    random = np.random.default_rng(0)

    def feature(name):
        subject = "captions" if name == "clip_text" else "media"
        spec = FeatureSpec(teacher="random", versions={}, settings={"as": name}, subject=subject)
        pool = (0.4 * random.standard_normal((64, *SHAPES[name]), "f4")).astype("f2")
        return spec, lambda: {
            "values": np.roll(pool[random.integers(64)], random.integers(512), -1)
        }

    return named_store(path, count, {name: feature(name) for name in names}, **options)


def features_for(*roles):
    return {"features": {role: ROLES[role] for role in roles}}
