"""What a run would compute, and why. Planning imports neither torch nor Prefect."""

import time
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow.compute as pc

from featcache.backbones.checkpoints import Resolver
from featcache.datasets import load_dataset
from featcache.errors import InputError
from featcache.extraction.inventory import Inventory
from featcache.extraction.options import ExtractOptions
from featcache.extraction.recipe import Recipe
from featcache.extraction.stages import Stage, device_memory_bytes, pack_stages
from featcache.features.catalog import DatasetHistory
from featcache.features.index import Rows, find_rows
from featcache.features.outcomes import FAILED, Status
from featcache.features.spec import FeatureSpec
from featcache.features.store import Store
from featcache.features.values import Array
from featcache.teachers import teacher_of


@dataclass(frozen=True)
class Work:
    """One feature's rows for the dataset, and which of them are to be computed."""

    rows: Rows
    todo: Array  # true at one position for each such content


class Plan:
    def __init__(self, options: ExtractOptions, writing: bool, show_progress: bool = True) -> None:
        """Every mistake in `options` is raised here, the cheapest to find first."""
        self.options, self.show_progress = options, show_progress
        self._started = time.perf_counter()
        self.store = Store.at(options.store)
        if writing:
            self.store.check_writable()
        dataset = load_dataset(options.source, options.media, options.name, options.class_prompt)
        self.history = DatasetHistory(self.store, dataset.name)
        recipe = Recipe(options, self.history.bindings())
        for item_id in set(options.force).difference(item.id for item in dataset.items):
            raise InputError(f"--force {item_id}: the dataset has no such id.")
        self.recipe_name, self._resolver = recipe.name, Resolver(self.store)
        self.specs = recipe.specs(self._resolver)
        self.inventory = Inventory.take(dataset, self.history, show_progress)
        self.items = self.inventory.items
        self._check_media_found()
        self.work: dict[str, Work] = {}
        for spec in self.specs.values():
            self.work[spec.key] = self._find_work(spec)

    def _check_media_found(self) -> None:
        needs_media = any(spec.of_media for spec in self.specs.values())
        if needs_media and self.items.fingerprints("media").null_count == len(self.items):
            raise InputError(
                f"None of the {len(self.items):,} items has a readable file. "
                f"{next(iter(self.inventory.hashes.faults.values()))}. "
                "If the files are in another folder, name it with --media."
            )

    def rows(self, spec: FeatureSpec, commits: dict[str, list[str]] | None = None) -> Rows:
        """As of `commits`, or else as the store has them now."""
        return find_rows(self.store, spec, self.items, commits)

    def _find_work(self, spec: FeatureSpec) -> Work:
        rows = self.rows(spec)
        todo = self.wanted(spec, rows)
        possible = self._possible(spec, rows)
        for read in spec.inputs.values():
            work, contents = self.work[read.key], self.items.fingerprints(read.subject)
            at = self.items.aligned(spec.subject, read.subject)
            coming = np.asarray(pc.is_in(contents, contents.filter(work.todo)))
            todo |= coming[at]
            possible &= (coming | ~work.rows.where(Status.PENDING))[at]
        return Work(rows, todo & possible)

    def wanted(self, spec: FeatureSpec, rows: Rows) -> Array:
        wanted = rows.where(Status.PENDING) | self._forced(spec)
        if self.options.retry_failed:
            wanted |= rows.where(*FAILED)
        return np.asarray(wanted & self._possible(spec, rows))

    def _possible(self, spec: FeatureSpec, rows: Rows) -> Array:
        possible: Array = self.inventory.distinct(spec.subject) & ~rows.where(Status.MISSING)
        return possible & self.inventory.available if teacher_of(spec).reads.media else possible

    def _forced(self, spec: FeatureSpec) -> Array:
        fingerprints = self.items.fingerprints(spec.subject)
        positions = [self.items.positions[item_id] for item_id in self.options.force]
        chosen = fingerprints.filter(np.isin(self.items.owners(spec.subject), positions))
        return np.asarray(pc.is_in(fingerprints, chosen))

    @cached_property
    def stages(self) -> list[Stage]:
        """Empty if there is nothing to do."""
        if not self.waiting:
            return []
        return pack_stages(self.waiting, device_memory_bytes(self.options.device))

    @cached_property
    def waiting(self) -> list[FeatureSpec]:
        """The distinct features that have work to do."""
        specs = {spec.key: spec for spec in self.specs.values()}
        return [spec for key, spec in specs.items() if self.work[key].todo.any()]

    def check_ready(self) -> None:
        for spec in self.waiting:
            teacher_of(spec).check_ready(spec, self.items)

    @property
    def notes(self) -> list[str]:
        """What a user should know, whether or not the plan is run."""
        notices = dict.fromkeys(teacher_of(spec).notice for spec in self.waiting)
        notes = [*self.inventory.dataset.notes, *filter(None, notices)]
        for name, spec in self.specs.items():
            if spec.per_caption and not len(self.items.fingerprints("captions")):
                notes.append(f"{name} has nothing to read: the dataset has no captions.")
        return notes

    @property
    def elapsed_seconds(self) -> float:
        return round(time.perf_counter() - self._started, 2)

    def names(self, stage: Stage) -> list[str]:
        keys = {spec.key for spec in stage.specs}
        return [name for name, spec in self.specs.items() if spec.key in keys]

    def remember(self) -> None:
        """Keep what planning found out, so that no later run hashes or resolves it again."""
        self._resolver.remember()
        self.inventory.hashes.remember()
