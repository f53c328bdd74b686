"""The calls behind `featcache.extract` and `featcache.plan`."""

import contextlib
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from featcache.extraction.options import ExtractOptions
from featcache.extraction.plan import Plan
from featcache.extraction.run import run_plan
from featcache.extraction.summary import Summary
from featcache.flows.configured import api_is_configured
from featcache.validation import validated

if TYPE_CHECKING:
    from featcache.extraction.preview import Preview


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
    retry_failed: bool = False,
    force: str | Iterable[str] = (),
    prefect: bool = False,
    progress: bool = True,
) -> Summary:
    """Compute whatever the store lacks of `features`, or of `recipe`, for a dataset.

    `settings` looks like `{"clip.num_frames": 32}`. The run is a Prefect flow if a Prefect API is
    configured or `prefect` asks for the embedded server, unless there is nothing to compute.
    """
    options = _options(
        source,
        store,
        features,
        recipe=recipe,
        settings=settings,
        media=media,
        name=name,
        class_prompt=class_prompt,
        device=device,
        retry_failed=retry_failed,
        force=[force] if isinstance(force, str) else force,
    )
    planned = Plan(options, writing=True, show_progress=progress)
    if planned.stages and device == "cuda":
        from featcache.backbones.compute import choose_device

        choose_device(device)  # fails before anything is written
    if planned.stages and (prefect or api_is_configured()):
        from featcache.flows.launch import run_as_flow

        return run_as_flow(planned)
    return run_plan(planned)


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

    planned = Plan(_options(source, store, features, **options), False, progress)
    if planned.store.exists:
        with contextlib.suppress(OSError):  # it may be read-only
            planned.remember()
    return preview(planned)


def _options(
    source: str | Path, store: str | Path, features: str | Iterable[str], **others: Any
) -> ExtractOptions:
    names = features.split(",") if isinstance(features, str) else features
    values = {"source": source, "store": store, "features": [n.strip() for n in names if n.strip()]}
    values |= {name: value for name, value in others.items() if value is not None}
    return validated(ExtractOptions, _paths_as_text(values))


def _paths_as_text(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _paths_as_text(each) for key, each in value.items()}
    return os.fspath(value) if isinstance(value, os.PathLike) else value
