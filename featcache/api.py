"""The calls behind `featcache.extract`, `featcache.rebuild` and `featcache.plan`."""

import contextlib
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from featcache.extraction.options import ExtractOptions, RebuildOptions, RunOptions
from featcache.extraction.plan import Plan
from featcache.extraction.run import planned, run_plan
from featcache.extraction.summary import Summary
from featcache.flows.configured import api_is_configured
from featcache.validation import validated

if TYPE_CHECKING:
    from featcache.extraction.preview import Preview

Options = TypeVar("Options", bound=RunOptions)


def extract(
    source: str | Path,
    store: str | Path,
    features: str | Iterable[str] = (),
    *,
    recipe: str | Path | None = None,
    settings: Mapping[str, Any] | None = None,
    media: str | Path | None = None,
    name: str | None = None,
    class_prompt: str | None = None,
    device: str = "auto",
    backend: str | None = None,
    cluster: str | Path | None = None,
    shard: str | None = None,
    retry_failed: bool = False,
    force: str | Iterable[str] = (),
    prefect: bool = False,
    progress: bool = True,
) -> Summary:
    """Compute whatever the store lacks of `features`, or of `recipe`, for a dataset.

    `settings` looks like `{"clip.num_frames": 32}`. `cluster` is "local", "local:N", a Dask
    scheduler's address or a job queue's YAML file; `shard` is "i/N" for a task of a job array.
    The run is a Prefect flow if a Prefect API is configured or `prefect` asks for the embedded
    server, unless there is nothing to compute.
    """
    return _run(_options(ExtractOptions, locals()), prefect, progress)


def rebuild(
    store: str | Path,
    features: str | Iterable[str] = (),
    *,
    recipe: str | None = None,
    settings: Mapping[str, Any] | None = None,
    name: str | None = None,
    device: str = "auto",
    backend: str | None = None,
    cluster: str | Path | None = None,
    shard: str | None = None,
    retry_failed: bool = False,
    force: str | Iterable[str] = (),
    prefect: bool = False,
    progress: bool = True,
) -> Summary:
    """Bring a stored dataset's features up to date with `settings`, their models and their code.

    A changed feature is built beside the old one, and takes over its name when it is complete.
    `features` and `recipe` choose among those that the dataset has.
    """
    return _run(_options(RebuildOptions, locals()), prefect, progress)


def plan(
    source: str | Path,
    store: str | Path,
    features: str | Iterable[str] = (),
    *,
    progress: bool = True,
    **options: Any,
) -> "Preview":
    """What `extract` would compute with the same arguments, why, and at what cost."""
    from featcache.extraction.preview import preview

    given = {"source": source, "store": store, "features": features, **options}
    made = Plan(_options(ExtractOptions, given), False, progress)
    if made.store.exists:
        with contextlib.suppress(OSError):  # it may be read-only
            made.remember()
    return preview(made)


def _run(options: RunOptions, prefect: bool, progress: bool) -> Summary:
    with planned(options, progress) as made:
        if made.waiting and options.device == "cuda" and not made.cluster:
            from featcache.backbones.compute import choose_device

            choose_device(options.device)  # fails before anything is written
        if made.waiting and (prefect or api_is_configured()):
            from featcache.flows.launch import run_as_flow

            return run_as_flow(made)
        return run_plan(made)


def _options(kind: type[Options], given: Mapping[str, Any]) -> Options:
    values = {k: v for k, v in given.items() if v is not None and k not in ("prefect", "progress")}
    features, force = values.get("features", ()), values.get("force", ())
    names = features.split(",") if isinstance(features, str) else features
    values["features"] = [name.strip() for name in names if name.strip()]
    values["force"] = [force] if isinstance(force, str) else force
    return validated(kind, _paths_as_text(values))


def _paths_as_text(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _paths_as_text(each) for key, each in value.items()}
    return os.fspath(value) if isinstance(value, os.PathLike) else value
