"""What a run would compute, and why. Planning imports neither torch nor Prefect."""

import time
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from featcache.backbones.checkpoints import Resolver
from featcache.errors import InputError
from featcache.extraction.cluster import Cluster
from featcache.extraction.inventory import Inventory
from featcache.extraction.listing import Listing
from featcache.extraction.options import RunOptions
from featcache.extraction.orders import order_for
from featcache.extraction.stages import Stage, device_memory_bytes, pack_stages
from featcache.features.backends import checked_backend
from featcache.features.file_hashes import hash_here
from featcache.features.index import Rows, find_rows
from featcache.features.outcomes import FAILED, Status
from featcache.features.spec import FeatureSpec
from featcache.features.store import Store
from featcache.features.values import Array
from featcache.progress import progress_bar
from featcache.teachers import teacher_of

_SAVE_SECONDS = 60


@dataclass(frozen=True)
class Work:
    """One feature's rows for the dataset, and which of them are to be computed."""

    rows: Rows
    todo: Array  # true at one position for each such content


class Plan:
    def __init__(self, options: RunOptions, writing: bool, show_progress: bool = True) -> None:
        """Every mistake in `options` is raised here, the cheapest to find first. A plan with a
        cluster must be closed."""
        self.options, self.show_progress, self._writing = options, show_progress, writing
        self._started = self._last_saved = time.perf_counter()
        self.store, self.share = Store.at(options.store), options.share
        if options.backend is not None:
            checked_backend(options.backend)
        cluster = Cluster(options.cluster, options.device) if options.cluster else None
        self.cluster = cluster if writing else None
        if writing:
            self.store.check_writable()
        self.order = order_for(options, self.store)
        self.history, listing = self.order.history, self.order.listing
        forced = pa.array(options.force, pa.string())
        if options.force and not all(known := pc.is_in(forced, listing.table["id"]).to_pylist()):
            raise InputError(f"--force {forced[known.index(False)]}: the dataset has no such id.")
        self._resolver = Resolver(self.store)
        self.specs = self.order.recipe.specs(self._resolver)
        try:
            self.inventory = self._take(listing.share(*self.share) if self.share else listing)
            self.items = self.inventory.items
            self._check_media_found()
            self.work: dict[str, Work] = {}
            for spec in self.specs.values():
                self.work[spec.key] = self._find_work(spec)
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        if self.cluster:
            self.cluster.close()

    def _take(self, listing: Listing) -> Inventory:
        self._hashes = self.store.file_hashes(listing.source)
        spread = self.cluster.hash_files if self.cluster else hash_here
        with progress_bar("Hashing", self.show_progress) as show:

            def on_hashed(done: int, total: int) -> None:
                """Hashing a large corpus takes hours, which a stop must not throw away."""
                show(done, total)
                if self._writing and time.perf_counter() - self._last_saved > _SAVE_SECONDS:
                    self.store.create()
                    self.remember()
                    self._last_saved = time.perf_counter()

            return Inventory.take(listing, self.history, self._hashes, on_hashed, spread)

    def _check_media_found(self) -> None:
        needs_media = any(spec.of_media for spec in self.specs.values()) and not self.share
        if needs_media and self.items.fingerprints("media").null_count == len(self.items):
            raise InputError(
                f"None of the {len(self.items):,} items has a readable file. "
                f"{next(iter(self.inventory.faults.values()))}. "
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
        if not self.options.force:
            return np.zeros(len(fingerprints), bool)
        forced = np.asarray(pc.is_in(self.items.table["id"], pa.array(self.options.force)))
        chosen = fingerprints.filter(forced[self.items.owners(spec.subject)])
        return np.asarray(pc.is_in(fingerprints, chosen))

    @cached_property
    def stages(self) -> list[Stage]:
        """Empty if there is nothing to do."""
        if not self.waiting:
            return []
        return pack_stages(self.waiting, self.memory_bytes)

    @cached_property
    def memory_bytes(self) -> int:
        """Of the device that a stage must fit. On a cluster this waits for the first worker."""
        if self.cluster is None:
            return device_memory_bytes(self.options.device)
        return self.cluster.memory_bytes(max(int(work.todo.sum()) for work in self.work.values()))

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
        notes = [*self.order.notes(self.specs), *filter(None, notices)]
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
        self._hashes.remember(self.share[0] if self.share else None)
