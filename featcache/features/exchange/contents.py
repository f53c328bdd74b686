"""The arrays of an import: read once to check and identify them, and again to store them."""

from collections.abc import Mapping

import numpy as np
import xxhash

from featcache.errors import InputError
from featcache.features.checksums import RowHasher
from featcache.features.exchange.sources import Readers, read_value
from featcache.features.index import find_rows
from featcache.features.items import ItemTable
from featcache.features.outcomes import OK, Outcome, Status
from featcache.features.spec import IMPORTED, FeatureSpec, subject_of
from featcache.features.store import Store
from featcache.features.values import Array
from featcache.features.writer import FeatureWriter, Row
from featcache.progress import Advance

_LACKING = Outcome(Status.NO_VALUE, "the imported files had no array for it")


class Contents:
    def __init__(
        self,
        readers: Readers,
        matched: Mapping[int, str],
        items: ItemTable,
        per_caption: bool,
        advance: Advance,
    ) -> None:
        """`matched` gives the name of an item's array, by the item's position."""
        self._readers, self._matched, self._items = readers, matched, items
        self._per_caption, self._checksums = per_caption, dict[int, int]()
        # Tied to the media where that is known, so that editing a file withdraws its value.
        seen = not per_caption and not items.fingerprints("media").null_count
        subject = subject_of(["id", *["media"] * seen, *["captions"] * per_caption])
        self._offsets = items.offsets(subject)
        forms: dict[tuple[np.dtype, tuple[int, ...]], str] = {}
        hasher, fingerprints = xxhash.xxh3_128(), items.fingerprints(subject)
        for done, position in enumerate(sorted(matched)):
            advance(done, len(matched))
            values = self._read(position)
            forms.setdefault((values.dtype, values.shape[1:]), matched[position])
            self._checksums[position] = _checksum(values)
            firsts: dict[bytes, Array] = {}
            for at, row in zip(range(*self._offsets[position : position + 2]), values, strict=True):
                hasher.update(fingerprint := fingerprints[at].as_py())
                if (same := firsts.setdefault(fingerprint, row)) is not row and _differ(same, row):
                    raise InputError(
                        f"The array of {matched[position]!r} has different rows for a caption that "
                        "is repeated, and one caption has one value. Check the captions' order, or "
                        "leave out --per-caption."
                    )
            hasher.update(self._checksums[position].to_bytes(8))

        ((dtype, shape), first), *others = forms.items()
        for (other_dtype, other_shape), name in others:
            if (other_dtype.kind, len(other_shape), other_shape[1:]) != (
                dtype.kind,
                len(shape),
                shape[1:],
            ):
                raise InputError(
                    f"The array of {name!r} is {other_dtype} {list(other_shape)}, and that of "
                    f"{first!r} is {dtype} {list(shape)}. Only the first axis may vary."
                )
        self._dtype = np.result_type(*(each for each, _ in forms))
        ragged = any(each != shape for _, each in forms)
        sides = ["n" if ragged else str(shape[0]), *map(str, shape[1:])]
        self.described = f"{self._dtype} [{', '.join(sides)}]"
        self.spec = FeatureSpec(
            teacher=IMPORTED,
            versions={},
            settings={"content": hasher.hexdigest()},
            subject=subject,
            kind="ragged" if ragged else "fixed",
        )

    def _read(self, position: int) -> Array:
        """The item's rows: one, or one for each caption."""
        name = self._matched[position]
        value = read_value(self._readers, name)
        captions = self._offsets[position + 1] - self._offsets[position]
        if not self._per_caption or (value.ndim == 1 and captions == 1):
            return value[None]
        if value.ndim == 1 or len(value) != captions:
            raise InputError(
                f"The array of {name!r} is {list(value.shape)}, but its item has {captions} "
                "captions. With --per-caption it needs a row for each."
            )
        return value

    def store(self, store: Store, backend: str | None, advance: Advance) -> int:
        """Write the rows that the store lacks. Returns how many items' arrays that took."""
        rows, writer = (
            find_rows(store, self.spec, self._items),
            FeatureWriter(store, self.spec, backend),
        )
        fingerprints, subject = self._items.fingerprints(self.spec.subject), self.spec.subject
        todo = np.unique(self._items.owners(subject)[rows.where(Status.PENDING)]).tolist()
        for done, position in enumerate(todo):
            advance(done, len(todo))
            values = self._read(position) if position in self._matched else None
            if values is not None and _checksum(values) != self._checksums[position]:
                raise InputError(f"{self._matched[position]!r} changed meanwhile. Import it again.")
            for number, at in enumerate(range(*self._offsets[position : position + 2])):
                fields = (
                    None
                    if values is None
                    else {"values": values[number].astype(self._dtype, copy=False)}
                )
                outcome = _LACKING if fields is None else OK
                writer.add(
                    Row(fingerprints[at].as_py(), outcome, fields, int(rows.next_generation[at]))
                )
            if writer.is_full:
                writer.commit()
        writer.commit()
        return sum(position in self._matched for position in todo)


def _differ(first: Array, second: Array) -> bool:
    """By more than the rounding of two batches."""
    return bool(
        np.linalg.norm(first - second.astype(float)) > 0.02 * np.linalg.norm(first.astype(float))
    )


def _checksum(array: Array) -> int:
    return RowHasher({"": (array[None], None)})(0, "")
