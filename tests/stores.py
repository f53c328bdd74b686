"""Small stores whose values are known, written without any teacher."""

import numpy as np

from featcache.datasets import Item
from featcache.features.catalog import DatasetHistory, Entry
from featcache.features.fingerprints import text_fingerprint
from featcache.features.items import ItemTable
from featcache.features.outcomes import OK
from featcache.features.snapshot import current_snapshot
from featcache.features.spec import FeatureSpec
from featcache.features.writer import FeatureWriter, Row


def spec_of(kind="fixed", teacher="test", **others):
    return FeatureSpec(teacher=teacher, versions={}, settings={}, kind=kind, **others)


def key(number):
    return text_fingerprint(str(number))


def row(number, value, **others):
    return Row(key(number), OK, {"values": np.full(3, value, np.float16)}, **others)


def commit(store, spec, rows, backend=None):
    writer = FeatureWriter(store, spec, backend)
    for each in rows:
        writer.add(each)
    writer.commit()


def bind(store, count, complete=True, recipe=None, captions=(), **bindings):
    """A dataset of the items "0", "1" and so on."""
    items = [Item(str(n), "", captions=captions[n] if captions else ()) for n in range(count)]
    history = DatasetHistory(store, "data")
    table = history.save_table(ItemTable.of(items, [key(n) for n in range(count)]))
    fields = {"table": table, "recipe": recipe, "bindings": bindings, "complete": complete}
    history.add(Entry(dataset="data", source="", **fields))


def fill(store, commits=3, spec=None):
    """The feature "f", in commits of two rows. Item n has the value n."""
    for first in range(0, 2 * commits, 2):
        commit(store, spec or spec_of(), [row(n, n) for n in (first, first + 1)])
    bind(store, 2 * commits, f=spec or spec_of())


def numbers(data):
    """Each item's value of "f", or None, in a snapshot or else in a store, with no lease taken."""
    data = data if hasattr(data, "ids") else current_snapshot(data, None)
    return [int(data["f"][each][0]) if each in data["f"] else None for each in data.ids]


def files(store):
    return sorted(path for path in store.root.rglob("*") if path.is_file())


def flip(path, offset):
    with path.open("r+b") as file:
        file.seek(offset)
        byte = file.read(1)[0]
        file.seek(offset)
        file.write(bytes([byte ^ 0x10]))


def flip_value(store, item, feature="f"):
    rows = current_snapshot(store, None)[feature].rows
    segment = rows.segments[rows.segment[item]]
    at = segment.layout["values"]
    flip(segment.path.parents[1] / at["file"], at["offset"] + 6 * int(rows.row[item]))
