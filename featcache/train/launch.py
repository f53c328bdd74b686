"""`train`: starting or resuming a run in its folder."""

import contextlib
import fcntl
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from featcache.errors import InputError
from featcache.features.catalog import choose_dataset
from featcache.features.durable import make_folder
from featcache.features.store import Store
from featcache.methods.model import TrainSettings
from featcache.methods.runs import Run
from featcache.train import processes as distributed
from featcache.train import setup
from featcache.train.loop import Trainer, described, save_result
from featcache.train.results import Training


def train(
    method: str,
    store: str | Path,
    out: str | Path,
    *,
    settings: Mapping[str, Any] | None = None,
    name: str | None = None,
    device: str = "auto",
    processes: int = 1,
    progress: bool = True,
) -> Training:
    """Train `method` on a dataset's cached features into the folder `out`.

    The same call resumes a run that was stopped, and returns at once for one that has finished.
    """
    given, root, run = (
        setup.given_settings(method, settings or {}),
        Store.existing(store),
        Run.at(out),
    )
    distributed.check_count(processes, device)
    with distributed.joined(device) as group, contextlib.ExitStack() as stack:
        if group.rank == 0:
            stack.enter_context(_prepared(run, root, method, given, name))
        group.from_first(None)
        for part in run.parts():
            if group.from_first(part.result_path.exists()):
                continue
            if processes == 1 or group.size > 1:
                Trainer(part, root, group, progress).finish()
            else:
                arguments = str(part.folder), str(root.root), device, "shown" * progress
                distributed.run_members(processes, *arguments)
        if group.rank == 0 and not run.result_path.exists():
            save_result(run, described(run, parts={p.folder.name: _result(p) for p in run.parts()}))
        group.from_first(None)
    return _result(run)


def _result(run: Run) -> Training:
    return TypeAdapter(Training).validate_json(run.result_path.read_bytes())


@contextlib.contextmanager
def _prepared(
    run: Run, store: Store, method: str, given: TrainSettings, name: str | None
) -> Iterator[None]:
    """The run's folder, with its record, and for this process alone."""
    record = None
    if not run.record_path.exists():
        _check_empty(run)
        record = setup.new_record(choose_dataset(store, name), method, given)
        setup.check_buildable(store, record)
    with _locked(run):
        if record is not None and not run.record_path.exists():
            setup.start(run, store, record)
        setup.check_same(run, method, given, name)
        for part, settings in zip(run.parts(), run.settings.parts().values(), strict=False):
            if not part.record_path.exists():
                own = run.record.model_copy(update={"settings": settings.model_dump(mode="json")})
                setup.start(part, store, setup.for_part(own))
        yield


def _check_empty(run: Run) -> None:
    names = os.listdir(run.folder) if run.folder.is_dir() else []
    if run.folder.is_file() or any(n[0] != "." and n != run.seen_path.name for n in names):
        raise InputError(f"{run.folder} holds other files. Choose a new or empty folder for --out.")


@contextlib.contextmanager
def _locked(run: Run) -> Iterator[None]:
    try:
        make_folder(run.folder)
        lock = (run.folder / ".lock").open("a")
    except OSError as error:
        raise InputError(f"Cannot write to {run.folder}: {error.strerror}.") from None
    with lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InputError(f"Another process is training into {run.folder}.") from None
        except OSError:  # some cluster file systems have no locks
            pass
        for left in run.folder.rglob(".*.tmp"):  # by a kill during a checkpoint
            left.unlink()
        yield
