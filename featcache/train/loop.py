"""The training loop. A step depends only on the checkpoint before it, so a resumed run ends as an
unbroken one does."""

import contextlib
import json
import math
import time
from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

import numpy as np
import torch
from safetensors.torch import load_file

from featcache.errors import FeatcacheError, InputError
from featcache.features.batches import Batch, read_ahead
from featcache.features.durable import publish
from featcache.features.store import Store
from featcache.features.values import Array
from featcache.methods.feed import Feed
from featcache.methods.runs import Run
from featcache.progress import Advance, progress_bar
from featcache.train.checkpoints import load_checkpoint, save_checkpoint, save_weights
from featcache.train.examples import Division, Duplicates, examples_of
from featcache.train.logs import Logs
from featcache.train.processes import Group
from featcache.train.results import EpochResult, Training
from featcache.train.setup import pinned_inputs
from featcache.train.steps import Stepper, repeatable, seed_from
from featcache.train.validation import merit, validate

CHECKPOINT_SECONDS = 60.0
_CHECKPOINT_SHARE = 0.05  # of the time at most, so a large model is saved less often


def described(run: Run, notes: list[str] | None = None, **figures: Any) -> Training:
    record = run.record
    return Training(
        *(record.method, str(run.folder), record.snapshot.dataset, record.snapshot_id),
        *(record.features, record.notes + (notes or [])),
        **figures,
    )


def save_result(run: Run, result: Training) -> None:
    publish(run.result_path, json.dumps(asdict(result), indent=1).encode())


class Trainer:
    def __init__(self, run: Run, store: Store, group: Group, show_progress: bool) -> None:
        self._run, self._group, self._settings = run, group, run.settings
        self._leads, self._shown = group.rank == 0, show_progress and group.rank == 0
        self._inputs = pinned_inputs(run, store)
        self._division = Division.of(self._inputs, run.settings)
        self._examples = examples_of(self._division.training, run.settings)
        self._duplicates = Duplicates(self._inputs, run.settings.mask_duplicates)
        size = min(run.settings.batch_size, len(self._examples))
        self._batch_size = size - size % group.size
        if not self._batch_size:
            raise InputError(f"A batch of {size} cannot be split over {group.size} processes.")
        self._accumulate = min(run.settings.accumulate, len(self._examples) // self._batch_size)
        self._per_epoch = len(self._examples) // (self._batch_size * self._accumulate)
        self._steps = min(run.settings.epochs * self._per_epoch, run.settings.max_steps or 2**62)
        self._checkpoint = run.folder / "checkpoint.pt"
        self._save_at = time.monotonic() + CHECKPOINT_SECONDS

    def finish(self) -> None:
        try:
            with repeatable(self._group.device), contextlib.ExitStack() as stack:
                self._build()
                if self._leads:
                    self._logs = Logs(self._run.folder, self._done.log_bytes, self._done.step)
                    stack.callback(self._logs.close)
                show = stack.enter_context(progress_bar(self._run.record.method, self._shown))
                self._save_if_best()
                if not self._done.epochs:
                    self._end_epoch(None)
                batches = read_ahead(self._read, self._requests(), 2)
                stack.callback(batches.close)
                while self._has_epochs_left:
                    self._end_epoch(self._train_epoch(batches, show))
            if self._leads:
                self._conclude()
        except torch.OutOfMemoryError:
            raise FeatcacheError(
                f"The device has no memory for a batch of {self._batch_size}. Train with a "
                "smaller batch_size, or in more processes."
            ) from None
        except OSError as error:
            raise FeatcacheError(f"{error}. Put that right and run again to resume.") from error

    def _build(self) -> None:
        seed, device = self._settings.seed, self._group.device
        torch.manual_seed(seed_from(seed))
        self._model = self._run.record.new_model(self._inputs.data).to(device).eval()
        self._feed = Feed(self._model, self._inputs.data, device)
        self._feed.hold(self._examples)
        self._model.initialise(self._feed.sample(self._examples, seed))
        self._stepper = Stepper(self._model, self._group, self._steps)
        self._done = load_checkpoint(self._checkpoint, self._model, self._stepper)

    def _requests(self) -> Iterator[Array]:
        """The examples of each batch still to come. An epoch drops its last short batch."""
        size, per_epoch = self._batch_size, self._per_epoch * self._accumulate
        first, order = self._done.step * self._accumulate, np.zeros(0, np.int64)
        for number in range(first, self._steps * self._accumulate):
            before, place = divmod(number, per_epoch)
            if number == first or not place:
                random = np.random.default_rng([self._settings.seed, before + 1])
                order = random.permutation(len(self._examples))
            yield self._examples[order[place * size : (place + 1) * size]]

    def _read(self, examples: Array) -> Batch:
        duplicates = torch.from_numpy(self._duplicates.among(examples)).to(self._group.device)
        own = np.split(examples, self._group.size)[self._group.rank]
        return self._feed.examples(own) | {"duplicates": duplicates}

    def _train_epoch(self, batches: Iterator[Batch], show: Advance) -> float:
        """The epoch's mean loss."""
        done, epoch = self._done, len(self._done.epochs)
        last = min(epoch * self._per_epoch, self._steps)
        self._model.train()
        while done.step < last:
            show(done.step, self._steps)
            started = time.perf_counter()
            taken = [next(batches) for _ in range(self._accumulate)]
            done.seconds["waiting"] += time.perf_counter() - started
            terms = self._stepper.step(done.step, taken)
            figures = dict(zip(terms, torch.stack(list(terms.values())).tolist(), strict=True))
            done.seconds["steps"] += time.perf_counter() - started
            if not all(map(math.isfinite, figures.values())):
                raise FeatcacheError(
                    f"The loss is not finite at step {done.step + 1}. Train with a lower rate, "
                    "or with mixed_precision=false."
                )
            done.step, done.epoch_loss = done.step + 1, done.epoch_loss + figures["loss"]
            if self._leads:
                rate = self._settings.rate * self._model.rate_factor(done.step - 1, self._steps)
                self._logs.add("train", done.step, epoch, figures | {"rate": rate})
                self._save_if_due()
        return round(done.epoch_loss / (last - (epoch - 1) * self._per_epoch), 6)

    def _end_epoch(self, loss: float | None) -> None:
        """The model before training is a candidate too, so training never ends below its start."""
        done, started, watched = self._done, time.perf_counter(), self._settings.watched
        given = self._model, self._division.validation, self._group.device
        figures = self._group.from_first(validate(*given) if self._leads else {})
        done.seconds["validating"] += time.perf_counter() - started
        epoch, done.epoch_loss = len(done.epochs), 0.0
        done.epochs.append(EpochResult(epoch, loss, figures))
        if merit(figures, watched) > merit(done.epochs[done.best_epoch].validation, watched):
            done.best_epoch = epoch
        if self._leads:
            self._logs.add("validation", done.step, epoch, figures)
            self._save_if_due(now=0 < epoch == done.best_epoch)
        self._save_if_best()

    @property
    def _has_epochs_left(self) -> bool:
        ended, patience = len(self._done.epochs) - 1, self._settings.patience or math.inf
        return ended * self._per_epoch < self._steps and ended - self._done.best_epoch < patience

    def _save_if_best(self) -> None:
        """After the checkpoint that names it the best, so a resumed run can make up for a kill."""
        done = self._done
        ended_at = min(done.best_epoch * self._per_epoch, self._steps)
        if self._leads and (done.best_epoch, done.step) == (len(done.epochs) - 1, ended_at):
            save_weights(self._run.weights_path("best"), self._model)

    def _save_if_due(self, now: bool = False) -> None:
        if (started := time.monotonic()) >= self._save_at or now:
            self._done.log_bytes = self._logs.size_bytes
            save_checkpoint(self._checkpoint, self._model, self._stepper, self._done)
            spent = time.monotonic() - started
            self._save_at = started + max(CHECKPOINT_SECONDS, spent / _CHECKPOINT_SHARE)

    def _conclude(self) -> None:
        run, done, division = self._run, self._done, self._division
        save_weights(run.weights_path("last"), self._model)
        self._model.restore(load_file(run.weights_path("best")))
        self._model.export(run.folder / "student")
        result = described(
            run,
            self._model.notes(),
            items=len(division.training.items),
            examples=len(self._examples),
            validation_items=len(division.validation.items),
            left_out=division.training.left_out,
            epochs=done.epochs,
            best_epoch=done.best_epoch,
            steps=done.step,
            seconds={name: round(seconds, 3) for name, seconds in done.seconds.items()},
        )
        save_result(run, result)
        self._checkpoint.unlink(missing_ok=True)
