"""Datasets: items with ids, captions, labels and splits, from a folder or a manifest."""

import os
from pathlib import Path

from featcache.datasets.dataset import Dataset, Item
from featcache.datasets.folder import folder_items
from featcache.datasets.manifest import manifest_items
from featcache.errors import InputError

__all__ = ["Dataset", "Item", "load_dataset"]


def load_dataset(
    source: str | Path, media: str | Path | None = None, name: str | None = None
) -> Dataset:
    """Read a folder or a manifest. `media` is where a manifest's files are."""
    path = _absolute(source)
    if path.is_dir():
        if media is not None:
            raise InputError(f"--media goes with a manifest, but {source} is a folder.")
        return Dataset(name or path.name, path, folder_items(path))
    if not path.exists():
        raise InputError(f"{source} does not exist. Give a folder of media files or a manifest.")
    root = path.parent if media is None else _absolute(media)
    if not root.is_dir():
        raise InputError(f"--media {media} is not a folder.")
    return Dataset(name or path.stem, path, manifest_items(path, root))


def _absolute(path: str | Path) -> Path:
    return Path(os.path.abspath(os.path.expanduser(path)))
