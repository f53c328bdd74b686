"""Which items and captions of a split can be used, and which are left out."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from featcache.errors import InputError, unknown
from featcache.features.items import ItemTable
from featcache.features.outcomes import Status
from featcache.features.values import Array
from featcache.methods.inputs import Inputs


def splits_of(items: ItemTable) -> Array:
    """Each item's, or "" for none."""
    splits: Array = items.column("split").fill_null("").to_numpy(zero_copy_only=False)
    return splits


def choose_split(items: ItemTable, split: str | None) -> tuple[str, Array]:
    """By default "test", or everything if the dataset has no splits."""
    splits = splits_of(items)
    names = set(splits.tolist()) - {""}
    split = split.lower() if split else "test" if names else "all"
    if split in names:
        return split, splits == split
    if split == "all":
        return split, np.ones(len(splits), bool)
    raise InputError(unknown("split", split, [*names, "all"]) + " Name one with --split.")


def check_captioned(items: ItemTable, name: str) -> None:
    if not len(items.fingerprints("captions")):
        raise InputError(
            f"The dataset {name!r} has no captions. Extract from a manifest with `id` and "
            "`caption` columns, or from one with labels and a --class-prompt."
        )


@dataclass(frozen=True)
class Selection:
    inputs: Inputs
    items: Array  # positions
    left_out: dict[str, int]  # items, by the status that rules them out

    @classmethod
    def of(cls, inputs: Inputs, chosen: Array | bool, captions: bool = True) -> "Selection":
        """An item needs each role that has no switch. Where it lacks another, that is masked."""
        data, table = inputs.data, inputs.data.items
        usable, left_out, pending = chosen & ~table.is_query, Counter[str](), {}
        for role in (each for each in data if captions or not data[each].spec.per_caption):
            rows, owners = data[role].rows, table.owners(data[role].spec.subject)
            if count := (rows.where(Status.PENDING) & usable[owners]).sum():
                pending[role] = f"{count:,} values of {inputs.names[role]}"
            if not data[role].spec.per_caption and not inputs.needs[role].switch:
                lost = np.flatnonzero(usable & ~rows.where(Status.OK))
                left_out.update(rows.outcome(position).status.value for position in lost.tolist())
                usable[lost] = False
        if pending:
            raise InputError(
                f"{' and '.join(pending.values())} are not computed yet. "
                + inputs.how_to_extract(pending)
            )
        return cls(inputs, np.flatnonzero(usable), dict(left_out))

    def only(self, items: Array) -> "Selection":
        return Selection(self.inputs, items, {})

    def captions(self, role: str = "text") -> Array:
        """The positions of the items' captions that have a value, also in the text role `role`."""
        data = self.inputs.data
        usable = np.isin(data.items.owners("captions"), self.items)
        for each in {"text", role}:
            usable &= data[each].rows.where(Status.OK)
        return np.flatnonzero(usable)

    def class_prompts(self) -> Array:
        """For each item, the position of its label's prompt among the captions, or else -1.

        The last captions are prompts if those of one label are all the same text, which holds it.
        """
        table, none = self.inputs.data.items, np.full(len(self.items), -1)
        labels, offsets = table.column("label").take(self.items), table.offsets("captions")
        last = np.where(np.diff(offsets) > 0, offsets[1:] - 1, -1)[self.items]
        prompts: dict[str, str] = {}
        for label, position in zip(labels.to_pylist(), last.tolist(), strict=True):
            if label is not None:
                text = table.captions[position].as_py() if position >= 0 else ""
                if label not in text or prompts.setdefault(label, text) != text:
                    return none
        labelled = np.asarray(labels.is_valid())
        return np.where(labelled, last, -1) if 1 < len(prompts) < labelled.sum() else none
