"""The training runs of a dataset: their curves, and their figures beside zero-shot's."""

import contextlib
import json
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from featcache.errors import FeatcacheError, InputError
from featcache.eval import Evaluation, evaluate
from featcache.eval.results import kept
from featcache.eval.selection import choose_split
from featcache.features.leases import pins
from featcache.features.snapshot import Snapshot
from featcache.features.values import Array
from featcache.methods import find_method
from featcache.methods.runs import Run

MOST_RUNS = 8
_CURVE_POINTS = 200
# What is evaluated on the spot, in pairs of a caption and an item, and in items.
_ZERO_SHOT_PAIRS, _NETWORK_PAIRS, _ENCODED_ITEMS = 10**9, 20_000, 1000

Curves = dict[str, Array]  # by figure: (points, 2) of steps and values


@dataclass(frozen=True)
class Trained:
    label: str
    method: str
    settings: dict[str, object]  # those that were given
    curves: list[Curves]  # for each of its models
    evaluation: Evaluation | None
    remark: str = ""  # why there is none


def find_runs(data: Snapshot, named: Sequence[str | Path]) -> list[Run]:
    """Those named, or else the latest that pin this dataset."""
    for folder in named:
        if not Run.at(folder).record_path.exists():
            raise InputError(f"--run {folder} is not the folder of a training run.")
    if len(named) > MOST_RUNS:
        raise InputError(f"A report compares up to {MOST_RUNS} runs, not {len(named)}.")
    if named:
        return list(dict.fromkeys(map(Run.at, named)))
    holders = (Run.at(pin.holder) for pin in pins(data.store).values())
    # A run with a model for each language is pinned by those.
    wholes = (
        Run(run.folder.parent) if _is_of(Run(run.folder.parent), data) else run for run in holders
    )
    runs = {run for run in wholes if _is_of(run, data)}
    return sorted(runs, key=lambda run: run.record_path.stat().st_mtime)[-MOST_RUNS:]


def _is_of(run: Run, data: Snapshot) -> bool:
    try:
        return run.record.snapshot.dataset == data.name
    except InputError:  # deleted, or another user's
        return False


def compared(data: Snapshot, runs: Sequence[Run]) -> list[Trained]:
    names = [run.folder.name for run in runs]
    trained = [
        Trained(
            run.folder.name if names.count(run.folder.name) == 1 else str(run.folder),
            run.record.method,
            run.record.given,
            [_curves(log) for log in sorted(run.folder.glob("**/log.jsonl"))],
            *_evaluated(data, run),
        )
        for run in runs
    ]
    with contextlib.suppress(FeatcacheError):  # it may lack the features, the captions or the split
        if _size(data)[2] <= _ZERO_SHOT_PAIRS:
            result = evaluate("zero-shot", data.store.root, name=data.name)
            assert isinstance(result, Evaluation)
            trained.insert(0, Trained("zero-shot", "zero-shot", {}, [], result))
    return trained


def _size(data: Snapshot) -> tuple[str, int, int]:
    """The split that is evaluated by default, its items and its pairs."""
    split, chosen = choose_split(data.items, None)
    items = int(chosen.sum())
    return split, items, items * int(np.diff(data.items.offsets("captions"))[chosen].sum())


def _evaluated(data: Snapshot, run: Run) -> tuple[Evaluation | None, str]:
    try:
        split, items, pairs = _size(data)
        if result := kept(run, data.history, split):
            return result, ""
        slow = find_method(run.record.method).scores_pairs and pairs > _NETWORK_PAIRS
        if slow or items > _ENCODED_ITEMS:
            return None, "Run featcache evaluate on it, and its figures will be here."
        fresh = evaluate(run.folder, data.store.root, name=data.name)
    except FeatcacheError as error:
        return None, str(error)
    assert isinstance(fresh, Evaluation)
    return fresh, ""


def _curves(log: Path) -> Curves:
    points = defaultdict[str, list[tuple[int, float]]](list)
    with log.open("rb") as lines:
        for entry in (json.loads(line) for line in lines if line.endswith(b"\n")):
            for name in ("loss", "t2v R@1", "accuracy"):
                if name in entry:
                    kind = "Training" if entry["kind"] == "train" else "Validation"
                    points[f"{kind} {name}"].append((entry["step"], entry[name]))
    return {name: _thinned(np.array(each)) for name, each in points.items()}


def _thinned(points: Array) -> Array:
    return np.array(
        [part.mean(0) for part in np.array_split(points, min(len(points), _CURVE_POINTS))]
    )
