"""Starting a run: its features, its pinned snapshot and its record; or finding them to resume."""

import importlib.metadata
import platform
from collections.abc import Mapping
from typing import Any

import pyarrow as pa

from featcache.backbones.checkpoints import Resolver
from featcache.errors import InputError, StoreError
from featcache.eval.selection import check_captioned
from featcache.features.catalog import DatasetHistory
from featcache.features.columns import Column
from featcache.features.durable import VanishedError, publish
from featcache.features.parquet import to_parquet
from featcache.features.snapshot import Snapshot
from featcache.features.store import Store
from featcache.methods import find_method
from featcache.methods.inputs import Inputs, bound_features, find_inputs
from featcache.methods.model import TrainSettings
from featcache.methods.needs import nested
from featcache.methods.runs import Run, RunRecord
from featcache.train.examples import Division
from featcache.validation import validated

_LIBRARIES = ("featcache", "torch", "transformers", "numpy")


def given_settings(method: str, settings: Mapping[str, Any]) -> TrainSettings:
    given: TrainSettings = validated(find_method(method).settings_type, nested(settings))
    return given


def new_record(history: DatasetHistory, method: str, given: TrainSettings) -> RunRecord:
    """Every mistake is raised here, before anything is written."""
    assert history.current_table is not None
    check_captioned(history.current_table, history.name)
    settings = given.fitted_to(spec for _, spec in bound_features(history, method))
    notes = []
    inputs = find_inputs(history, method, settings, training=True)
    division = Division.of(inputs, settings)
    while empty := _empty_role(inputs, division):
        switch = inputs.needs[empty].switch or ""
        notes.append(f"No training item has a value of {inputs.names[empty]}, so {switch}.")
        name, _, value = switch.partition("=")
        settings = validated(type(settings), settings.model_dump() | {name: value})
        inputs = find_inputs(history, method, settings, training=True)
    if division.carved:
        notes.append(
            f"The dataset has no validation split, so {len(division.validation.items):,} of the "
            "training items stand in for one."
        )
    columns = {role: Column(inputs.data[role]) for role in inputs.data}
    return RunRecord(
        method=method,
        given=given.model_dump(mode="json", exclude_defaults=True),
        settings=settings.model_dump(mode="json"),
        store=str(history.store.root),
        snapshot_id=inputs.data.id,
        snapshot=inputs.data.record,
        features=inputs.names,
        shapes={role: column.shape for role, column in columns.items() if not column.is_text},
        pretrained=settings.pretrained(Resolver(history.store)),
        versions={"python": platform.python_version()}
        | {library: importlib.metadata.version(library) for library in _LIBRARIES},
        notes=notes,
    )


def _empty_role(inputs: Inputs, division: Division) -> str | None:
    """A branch that would have nothing to learn from."""
    switchable = (role for role in inputs.data if inputs.needs[role].switch)
    items = division.training.items
    return next((r for r in switchable if not Column(inputs.data[r]).present[items].any()), None)


def check_buildable(store: Store, record: RunRecord) -> None:
    """The settings may not suit the features, which only the model can tell."""
    record.new_model(Snapshot(store, record.snapshot))


def check_same(run: Run, method: str, given: TrainSettings, dataset: str | None) -> None:
    record = run.record
    was = {"method": record.method, "dataset": record.snapshot.dataset}
    now = {"method": method, "dataset": dataset or record.snapshot.dataset}
    if was == now:
        was, now = (each.model_dump() for each in (type(given)(**record.given), given))
    if changes := [
        f"{name} is {was[name]}, not {now[name]}" for name in was if was[name] != now[name]
    ]:
        raise InputError(
            f"{run.folder} holds another run: its {'; its '.join(changes)}. "
            "Choose another --out, or repeat its command to resume it."
        )


def start(run: Run, store: Store, record: RunRecord) -> None:
    inputs = _inputs(store, record)
    contents = inputs.data.items.fingerprints("media")
    seen = contents.take(Division.of(inputs, record.typed_settings()).training.items).drop_null()
    publish(run.seen_path, to_parquet(pa.table({"fingerprint": seen})))
    publish(run.record_path, record.model_dump_json(indent=1).encode())


def pinned_inputs(run: Run, store: Store) -> Inputs:
    inputs = _inputs(store, run.record)
    try:
        inputs.data.pin(str(run.folder))
    except VanishedError as error:
        raise StoreError(
            f"{run.folder} was started on data that {store.root} no longer holds. "
            f"{str(error).partition('. ')[0]}. Train again into another --out."
        ) from None
    return inputs


def _inputs(store: Store, record: RunRecord) -> Inputs:
    needs = record.typed_settings().needs(training=True)
    return Inputs(Snapshot(store, record.snapshot), record.features, needs, record.method)


def for_part(record: RunRecord) -> RunRecord:
    """A part reads only its own roles, from the whole run's commits."""
    roles = record.typed_settings().needs(training=True)
    bindings = {role: record.snapshot.bindings[role] for role in roles}
    snapshot = record.snapshot.model_copy(update={"bindings": bindings})
    changes = {"features": {role: record.features[role] for role in roles}, "snapshot": snapshot}
    return record.model_copy(update=changes | {"notes": []})
