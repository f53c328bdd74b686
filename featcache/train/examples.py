"""The examples to train on, and those to validate on. The test split is in neither."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from featcache.errors import InputError
from featcache.eval.selection import Selection, splits_of
from featcache.features.values import Array
from featcache.methods.inputs import Inputs
from featcache.methods.model import TrainSettings

_TRAIN, _VALIDATION = ("train", "training"), ("val", "valid", "validation", "dev")
_MOST_CARVED_FILES = 1000


@dataclass(frozen=True)
class Division:
    training: Selection
    validation: Selection
    carved: bool  # the validation items come from the training split

    @classmethod
    def of(cls, inputs: Inputs, settings: TrainSettings) -> "Division":
        splits = splits_of(inputs.data.items)
        names = set(splits.tolist()) - {""}
        if names and names.isdisjoint(_TRAIN):
            raise InputError(
                f"The dataset {inputs.data.name!r} has no split named train, only "
                f"{', '.join(sorted(names))}. Give the items to train on that split."
            )
        training = Selection.of(inputs, np.isin(splits, _TRAIN if names else [""]))
        validation = Selection.of(inputs, np.isin(splits, _VALIDATION))
        if carved := len(_captioned(validation, settings)) < 2:
            items = _captioned(training, settings)
            held = _carve(training.only(items), settings.validation_share)
            validation = training.only(items[held])
            training = Selection(inputs, items[~held], training.left_out)
        if min(len(_captioned(each, settings)) for each in (training, validation)) < 2:
            raise InputError(
                "Training needs four files or more that have a caption and a value of "
                f"{', '.join(inputs.names.values())}: two to learn from, and two to validate on."
            )
        return cls(training, validation, carved)


def examples_of(selection: Selection, settings: TrainSettings) -> Array:
    """Rows of an item, a caption and the number of a text role."""
    owners, rows = selection.inputs.data.items.owners("captions"), []
    for number, role in enumerate(settings.text_roles):
        captions = selection.captions(role)
        rows.append(np.stack([owners[captions], captions, np.full(len(captions), number)], 1))
    return np.concatenate(rows)


def _captioned(selection: Selection, settings: TrainSettings) -> Array:
    return np.unique(examples_of(selection, settings)[:, 0])


def _carve(selection: Selection, share: float) -> Array:
    """True for the items to validate on. Copies of a file, and its spans, stay together, and the
    choice depends neither on the seed nor on the order of the items."""
    table, items = selection.inputs.data.items, selection.items
    contents = table.fingerprints("media").take(items).to_pylist()
    whole = pc.and_(*(table.column(end).is_null() for end in ("start_seconds", "end_seconds")))
    paths, is_whole = table.column("path").take(items).to_pylist(), np.asarray(whole)[items]
    keys = [
        xxhash.xxh3_64_intdigest(content if content and alone else path.rpartition(b"/")[2])
        for content, path, alone in zip(contents, paths, is_whole, strict=True)
    ]
    files, numbers = np.unique(np.array(keys, np.uint64), return_inverse=True)
    if len(files) < 4:  # spans of a few long recordings can only be told apart by themselves
        files, numbers = np.unique(_codes(table.fingerprints("media"))[items], return_inverse=True)
    held: Array = numbers < np.clip(round(share * len(files)), 2, _MOST_CARVED_FILES)
    return held


def _codes(fingerprints: pa.Array) -> Array:
    """Equal numbers for equal contents. Unknown ones all differ."""
    firsts = pc.index_in(fingerprints, fingerprints, skip_nulls=True).fill_null(-1).to_numpy()
    return np.where(firsts < 0, np.arange(len(firsts)), firsts)


class Duplicates:
    """Two examples are no negatives of one another if they share their media or their caption."""

    def __init__(self, inputs: Inputs, wanted: bool) -> None:
        subjects = ("media", "captions") if wanted else ()
        self._codes = [_codes(inputs.data.items.fingerprints(subject)) for subject in subjects]

    def among(self, examples: Array) -> Array:
        same = np.zeros((len(examples), len(examples)), bool)
        for column, codes in enumerate(self._codes):
            own = codes[examples[:, column]]
            same |= own[:, None] == own
        np.fill_diagonal(same, False)
        return same
