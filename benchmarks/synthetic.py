"""Stores of random values at the papers' sizes, for timing what reads them."""

import numpy as np

from featcache.datasets import Item
from featcache.features.catalog import DatasetHistory, Entry
from featcache.features.items import ItemTable
from featcache.features.outcomes import OK
from featcache.features.spec import FeatureSpec
from featcache.features.store import Store
from featcache.features.writer import FeatureWriter, Row

# Under the teachers' names, so that the methods find them.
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


def synthetic_store(path, count, features, captions=1, segments=1, backend="zarr", split=None):
    (store := Store.at(path)).create()
    items = [
        Item(f"{n}", f"/{n}.mp4", split=split, captions=tuple(f"{n} {c}" for c in range(captions)))
        for n in range(count)
    ]
    table = ItemTable.of(items, [number.to_bytes(16) for number in range(count)])
    random, bindings = np.random.default_rng(0), {}
    for name in features:
        subject = "captions" if name == "clip_text" else "media"
        spec = FeatureSpec(teacher="random", versions={}, settings={"as": name}, subject=subject)
        bindings[name], keys = spec, table.fingerprints(subject).to_pylist()
        writer, size = FeatureWriter(store, spec, backend), -(-len(keys) // segments)
        pool = (0.4 * random.standard_normal((64, *SHAPES[name]), "f4")).astype("f2")
        for first in range(0, len(keys), size):
            for key in keys[first : first + size]:
                values = np.roll(pool[random.integers(64)], random.integers(512), -1)
                writer.add(Row(key, OK, {"values": values}))
            writer.commit()
    history = DatasetHistory(store, "synthetic")
    entry = {"dataset": "synthetic", "source": "synthetic", "recipe": None, "complete": True}
    history.add(Entry(table=history.save_table(table), bindings=bindings, **entry))
    return path


def features_for(*roles):
    return {"features": {role: ROLES[role] for role in roles}}
