"""Searching with a trained run."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch

from featcache.backbones.clip import TextForm
from featcache.backbones.compute import choose_device
from featcache.errors import InputError
from featcache.eval.model_scorer import ModelScorer
from featcache.eval.selection import Selection
from featcache.features.batches import Batch
from featcache.features.catalog import choose_dataset
from featcache.features.durable import publish
from featcache.features.fingerprints import digest_json, signature
from featcache.features.spec import FeatureSpec
from featcache.features.store import Store
from featcache.features.values import Array, unit_length
from featcache.methods.feed import Feed
from featcache.methods.indic_clap import IndicClap
from featcache.methods.inputs import find_inputs
from featcache.methods.model import Model
from featcache.methods.runs import Run
from featcache.progress import progress_bar
from featcache.search.encoders import check_length, clip_tower, text_vector
from featcache.search.evidence import by_vector
from featcache.search.ranking import Hits, best_positions, hit_at, ranked

_SHORTLIST = 100
_ITEMS_A_FILE = 4096


@torch.no_grad()
def search_with_run(
    text: str, store: str | Path, name: str | None, folder: str | Path, top: int, device: str
) -> Hits:
    run, root, where = Run.at(folder), Store.existing(store), choose_device(device)
    if not run.record_path.exists():
        raise InputError(f"{folder} is not the folder of a training run.")
    if run.settings.parts():
        choices = ", ".join(str(Path(folder, part)) for part in run.settings.parts())
        raise InputError(f"That run has a model for each language. Choose one: {choices}.")
    history = choose_dataset(root, name or run.dataset_in(root))
    settings = run.settings.model_copy(update={"features": {}})
    inputs = find_inputs(history, run.record.method, settings, False, run.features)
    data, selection = inputs.data, Selection.of(inputs, True, captions=False)
    model = run.model(data).to(where)
    if isinstance(model, IndicClap):
        if "media" not in data.features:
            raise InputError(
                f"The dataset has no media to search. {inputs.how_to_extract(['media'])}"
            )
        (ids,) = model.student.token_ids([text], cut=False)
        check_length(len(ids), model.settings.max_tokens, "the student")
        vector = model.encode_texts(model.prepare({"written": [text]}))[0].cpu().numpy()
        found = by_vector(inputs.named("media"), unit_length(vector))
        return Hits(ranked(data, [found], top, data.items.is_query))

    query = model.encode_texts(_encoded(text, data["text"].spec, model, where)).cpu().numpy()
    frozen = by_vector(inputs.named("frames"), text_vector(data["frames"].spec, text))
    scorer, positions, how = (
        ModelScorer(model, Feed(model, data, where), where),
        selection.items,
        None,
    )
    if model.scores_pairs:
        positions = positions[best_positions(frozen.scores[positions], max(top, _SHORTLIST))]
        blocks = iter([scorer.items(positions)] if len(positions) else [])
        how = f"{run.record.method} re-ranked the {len(positions):,} items that CLIP ranks best."
    else:
        blocks = _gallery(run, scorer, selection, where)
    scores = np.concatenate([np.zeros(0), *(scorer.score(query, block)[0] for block in blocks)])
    best = best_positions(scores, top).tolist()
    return Hits((hit_at(data, int(positions[at]), scores[at], frozen) for at in best), how=how)


def _encoded(text: str, spec: FeatureSpec, model: Model[Any], device: torch.device) -> Batch:
    """The text as a batch of one cached caption."""
    if spec.teacher != "clip_text":
        raise InputError("The run read captions that CLIP did not encode, so it takes no new text.")
    tower, length, block = (
        clip_tower(spec.weights),
        *map(spec.settings.get, ("context_length", "block")),
    )
    check_length(tower.count_tokens(text), length - 2 if length else tower.max_tokens, "the run")
    layers = spec.weights.config["model_cfg"]["text_cfg"].get("layers", 12)
    (fields,) = tower.encode([text], TextForm(True, length, False, block and block % layers))
    field = model.arrays().get("text", ("text", "values"))[1]
    values = torch.from_numpy(fields[field])[None].to(device)
    return {
        "text": values,
        "text_mask": torch.ones(values.shape[:2], dtype=torch.bool, device=device),
    }


def _gallery(
    run: Run, scorer: ModelScorer, selection: Selection, device: torch.device
) -> Iterator[dict[str, Any]]:
    """The encoded items, kept in the run's folder. A file is named for what it was made from, so
    after items are added only the later files are made again."""
    data, weights = selection.inputs.data, signature(run.weights_path("best").stat())
    folder = run.folder / "gallery" / digest_json(data.name)[:20]
    checksums = [data[role].rows.checksum for role in data if not data[role].spec.per_caption]
    used = set()
    with progress_bar("Encoding the gallery") as show:
        for first in range(0, len(selection.items), _ITEMS_A_FILE):
            positions: Array = selection.items[first : first + _ITEMS_A_FILE]
            sources = [weights, *(each[positions].tolist() for each in checksums)]
            used.add(path := folder / f"{digest_json(sources)}.safetensors")
            if path.exists():
                yield safetensors.torch.load_file(path, str(device))
                continue
            show(first, len(selection.items))
            block = {name: each.contiguous() for name, each in scorer.items(positions).items()}
            with contextlib.suppress(OSError):  # a read-only run encodes it each time
                publish(path, safetensors.torch.save(block))
            yield block
    for old in set(folder.glob("*.safetensors")) - used:
        with contextlib.suppress(OSError):
            old.unlink()
