"""Evaluating zero-shot retrieval, or a trained run, on a split of a dataset."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pyarrow.compute as pc

from featcache.errors import InputError, unknown
from featcache.eval.measures import Gallery, Measures, Scorer, ZeroShotScorer
from featcache.eval.multilingual import against_teacher, by_language, mean_measures
from featcache.eval.results import Evaluation, keep
from featcache.eval.selection import Selection, check_captioned, choose_split
from featcache.features.catalog import DatasetHistory, choose_dataset
from featcache.features.parquet import read_parquet
from featcache.features.snapshot import open_snapshot
from featcache.features.store import Store
from featcache.features.values import Array
from featcache.methods import METHODS
from featcache.methods.inputs import Inputs, find_inputs
from featcache.methods.needs import ZeroShotSettings, nested
from featcache.methods.runs import Epoch, Run
from featcache.validation import validated

if TYPE_CHECKING:
    from featcache.eval.covr import CovrEvaluation


def evaluate(
    method: str | Path,
    store: str | Path,
    *,
    split: str | None = None,
    name: str | None = None,
    epoch: Epoch = "best",
    settings: Mapping[str, Any] | None = None,
    device: str = "auto",
) -> "Evaluation | CovrEvaluation":
    """`method` is "zero-shot", "covr-r" or a run's folder. The split is by default "test", or
    everything if the dataset has none. `settings` may name `features` by role."""
    if str(method) == "covr-r":
        from featcache.eval.covr import CovrSettings, evaluate_covr

        options = validated(CovrSettings, dict(settings or {})).model_dump()
        return evaluate_covr(open_snapshot(store, name), split, **options)
    run = Run.at(method)
    if str(method) != "zero-shot" and not run.record_path.exists():
        raise InputError(
            f"{method} has to be trained first: featcache train {method} --store {store} --out RUN"
            if str(method) in METHODS
            else f"{method} is not the folder of a training run."
            if "/" in str(method)
            else unknown("method", str(method), ["zero-shot", "covr-r"]) + " Or a run's folder."
        )
    root = Store.existing(store)
    chosen = validated(ZeroShotSettings, nested(settings or {}))
    if epoch not in ("best", "last"):
        raise InputError(unknown("epoch", epoch, ["best", "last"]))
    if str(method) == "zero-shot":
        inputs = find_inputs(_captioned(root, name), "zero-shot", chosen, training=False)
        split, selection = _select(inputs, split)
        measures = Gallery(ZeroShotScorer(inputs.data), selection).measure()
        return _evaluation("zero-shot", split, [selection], measures)
    history = _captioned(root, name or run.dataset_in(root))
    result = _evaluate_run(run, history, split, epoch, chosen.features, device)
    if epoch == "best" and not chosen.features:
        keep(result, run, history)
    return result


def _evaluate_run(
    run: Run,
    history: DatasetHistory,
    split: str | None,
    epoch: Epoch,
    features: dict[str, str],
    device: str,
) -> Evaluation:
    selections, languages, encoded = [], dict[str, Measures](), list[tuple[Array, Array]]()
    for part in run.parts():
        settings = part.settings.model_copy(update={"features": features})
        inputs = find_inputs(history, run.record.method, settings, False, part.features)
        roles = [role for role in settings.text_roles if role in inputs.names]
        if not roles:
            continue
        split, selection = _select(inputs, split)
        selections.append(selection)
        scorer, notes = _scorer(part, inputs, epoch, device), _notes(part, selection)
        if roles == ["text"]:
            measures = Gallery(scorer, selection).measure()
            return _evaluation(run.record.method, split, selections, measures, notes=notes)
        figures, vectors = by_language(scorer, selection, roles)
        languages, encoded = languages | figures, encoded + vectors
    if not languages or split is None:
        raise InputError(
            f"The dataset {history.name!r} has no translations into the run's languages there. "
            + inputs.how_to_extract(settings.text_roles)
        )
    means = mean_measures(list(languages.values()))
    others = against_teacher(selection, encoded) | {"languages": languages}
    notes += _translators(selections)
    return _evaluation(run.record.method, split, selections, means, notes=notes, **others)


def _captioned(store: Store, name: str | None) -> DatasetHistory:
    history = choose_dataset(store, name)
    assert history.current_table is not None
    check_captioned(history.current_table, history.name)
    return history


def _select(inputs: Inputs, split: str | None) -> tuple[str, Selection]:
    inputs.data.take_lease()
    split, chosen = choose_split(inputs.data.items, split)
    selection = Selection.of(inputs, chosen)
    if not len(selection.captions()):
        raise InputError(
            f"No item of the split {split!r} has both a caption and a value of "
            f"{', '.join(inputs.names.values())}."
        )
    return split, selection


def _scorer(run: Run, inputs: Inputs, epoch: Epoch, device: str) -> Scorer:
    from featcache.backbones.compute import choose_device
    from featcache.eval.model_scorer import ModelScorer
    from featcache.methods.feed import Feed

    where = choose_device(device)
    model = run.model(inputs.data, epoch).to(where)
    return ModelScorer(model, Feed(model, inputs.data, where), where)


def _notes(run: Run, selection: Selection) -> list[str]:
    notes = [] if run.result_path.exists() else ["The run has not finished."]
    contents = selection.inputs.data.items.fingerprints("media").take(selection.items).drop_null()
    trained_on = read_parquet(run.seen_path)["fingerprint"].combine_chunks()
    if seen := pc.sum(pc.is_in(contents, trained_on)).as_py():
        notes.append(f"{seen:,} of these items were in the training data, which flatters the run.")
    return notes


def _translators(selections: list[Selection]) -> list[str]:
    views = (selection.inputs.data for selection in selections)
    specs = (data[role].spec for data in views for role in data)
    names = {spec.checkpoint.name for spec in specs if spec.kind == "text" and spec.checkpoint}
    return [f"Translated by {', '.join(sorted(names))}."] if names else []


def _evaluation(
    method: str, split: str, selections: list[Selection], measures: Measures, **others: Any
) -> Evaluation:
    names = (name for selection in selections for name in selection.inputs.names.values())
    return Evaluation(
        **vars(measures),
        method=method,
        dataset=selections[0].inputs.data.name,
        split=split,
        gallery=len(selections[0].items),
        left_out=selections[0].left_out,
        features=list(dict.fromkeys(names)),
        **others,
    )
