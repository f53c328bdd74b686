"""Computing a sample of a store's rows again, to see whether the teachers still give them."""

import contextlib
import math
import os
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from featcache.errors import FeatcacheError, InputError
from featcache.features.catalog import DatasetHistory, dataset_names
from featcache.features.fingerprints import digest_file, signature, span_fingerprint
from featcache.features.index import Rows, find_rows
from featcache.features.items import ItemTable
from featcache.features.outcomes import NOT_STORED, Status
from featcache.features.running import running
from featcache.features.spec import FeatureSpec
from featcache.features.store import Store
from featcache.features.upkeep import verify as checksums
from featcache.features.upkeep.verify import Verification
from featcache.features.values import Array, Fields
from featcache.features.writer import withdraw


def verify(
    store: str | Path,
    *,
    repair: bool = False,
    recompute: int = 0,
    device: str = "auto",
    progress: bool = False,
) -> Verification:
    """Check all checksums, and `recompute` that many random items of each named feature.

    With `repair`, damaged and drifted rows become pending, so the next extraction computes them.
    """
    if recompute < 0 or device not in ("auto", "cpu", "cuda"):
        raise InputError("Give a number from 0 to recompute, and a device of auto, cpu or cuda.")
    result = checksums.verify(store, repair=repair, progress=progress)
    if recompute and result.damaged and not repair:
        result.notes.append("Nothing was recomputed, because the damage must be repaired first.")
    elif recompute:
        with running(root := Store.existing(store), "verify"):
            for name, spec, items in _named_features(root):
                try:
                    _check(root, name, spec, items, recompute, device, repair, result)
                except FeatcacheError as error:  # such as a probe that it no longer matches
                    result.add(
                        root.feature_folder(spec.key), f"{name} cannot be recomputed: {error}"
                    )
    return result


def _named_features(store: Store) -> Iterator[tuple[str, FeatureSpec, ItemTable]]:
    for dataset in dataset_names(store):
        history = DatasetHistory(store, dataset)
        recipes = {None, *(entry.recipe for entry in history.entries)}
        named = {s.key: (n, s) for recipe in recipes for n, s in history.bindings(recipe).items()}
        if (items := history.current_table) is not None:
            yield from ((name, spec, items) for name, spec in named.values() if not spec.imported)


def _check(
    store: Store,
    name: str,
    spec: FeatureSpec,
    items: ItemTable,
    count: int,
    device: str,
    repair: bool,
    result: Verification,
) -> None:
    from featcache.extraction.models import Models
    from featcache.extraction.shards import Shard
    from featcache.teachers import teacher_of

    teacher = teacher_of(spec)
    if not teacher.probed and ":" not in spec.teacher:
        result.notes.append(f"{name} was not recomputed: it comes from a table or an endpoint.")
        return
    stored = find_rows(store, spec, items).where(Status.OK)
    candidates = np.unique(items.owners(spec.subject)[stored])
    sample, signatures = _sample(items, candidates, count, teacher.reads.media)
    if not len(sample):
        result.notes.append(f"{name} was not recomputed: no item has both a value and its file.")
        return
    rows = find_rows(store, spec, sample)
    todo = {spec.key: rows.where(Status.OK)}
    shard = Shard.chosen(store, {spec.key: spec}, sample, todo, signatures, device)
    with contextlib.closing(Models(shard)) as models, models.running(shard) as batches:
        agrees = {
            each.position: _agrees(spec, rows, each.position, each.fields)
            for batch in batches
            for each in batch
            if each.outcome.status not in NOT_STORED
        }
    result.recomputed += len(agrees)
    if not (drifted := [position for position in agrees if not agrees[position]]):
        return
    example = sample[sample.owners(spec.subject)[drifted[0]]].id
    problem = (
        f"{len(drifted)} of {len(agrees)} recomputed values of {name} differ, such as {example!r}"
    )
    if spec.kind in ("text", "transcript"):
        result.notes.append(f"{problem}. Rounding alone can change a word, so this is no damage.")
        return
    if repair:
        contents = sample.fingerprints(spec.subject).take(drifted)
        withdraw(store, spec.key, contents, rows.next_generation[drifted])
    result.add(store.feature_folder(spec.key), problem, len(drifted), repair)
    result.notes.append(f"Rows of {name} outside the sample may have drifted too.")


def _sample(items: ItemTable, among: Array, count: int, media: bool) -> tuple[ItemTable, Array]:
    """Random items whose files still hold what was extracted, and those files' signatures."""
    signatures = {}
    for position in np.random.default_rng().permutation(among)[: 10 * count].tolist():
        item, fingerprint = items[position], items.fingerprints("media")[position].as_py()
        with contextlib.suppress(OSError):
            before = signature(os.stat(item.path)) if media else (0, 0, 0, 0)
            span = item.start_seconds, item.end_seconds
            if not media or span_fingerprint(digest_file(item.path), *span) == fingerprint:
                signatures[position] = before
        if len(signatures) == count:
            break
    chosen = items.table.take(np.fromiter(signatures, np.int64))
    return ItemTable(chosen), np.array(list(signatures.values()), np.int64)


def _agrees(spec: FeatureSpec, rows: Rows, position: int, fields: Fields | None) -> bool:
    from featcache.teachers.precision import ALLOWED_ERROR

    was = rows.field(position)
    if fields is None or fields["values"].shape != was.shape:
        return False
    if was.dtype.kind != "f":
        return bool(np.array_equal(fields["values"], was))
    # Each of the two may be as far from float32 as the class allows.
    allowed = ALLOWED_ERROR.get(spec.settings.get("precision", ""), ALLOWED_ERROR["faithful"])
    was = was.astype(np.float64)
    distance = np.linalg.norm(fields["values"] - was, axis=-1)
    return bool((distance <= 2 * math.sqrt(2 * allowed) * np.linalg.norm(was, axis=-1)).all())
