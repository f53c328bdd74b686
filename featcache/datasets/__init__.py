"""Datasets: items with ids, captions, labels and splits, from a folder, manifest or benchmark."""

import dataclasses
import os
import re
from pathlib import Path

from featcache.datasets.benchmarks import BENCHMARKS
from featcache.datasets.dataset import Dataset, Item
from featcache.datasets.folder import FolderItems
from featcache.datasets.locate import MediaFolder
from featcache.datasets.manifest import manifest_items
from featcache.errors import InputError, unknown

__all__ = ["Dataset", "Item", "load_dataset"]


def load_dataset(
    source: str | Path,
    media: str | Path | None = None,
    name: str | None = None,
    class_prompt: str | None = None,
) -> Dataset:
    """Read a folder, a manifest or `BENCHMARK:FOLDER`.

    `media` is where a manifest's or a benchmark's files are. `class_prompt` holds `{label}`, and
    becomes the last caption of each labelled item.
    """
    if class_prompt is not None and "{label}" not in class_prompt:
        raise InputError(
            f"The class prompt {class_prompt!r} has no {{label}}. "
            "Write one such as 'This is the sound of {label}.'"
        )
    path = absolute(source)
    root = None if media is None else absolute(media)
    if root is not None and not root.is_dir():
        raise InputError(f"--media {media} is not a folder.")
    if path.is_dir():
        if root is not None:
            raise InputError(
                f"--media goes with a manifest or a benchmark, but {source} is a folder."
            )
        dataset = Dataset(name or path.name, path, FolderItems(path))
    elif path.exists():
        files = MediaFolder(root or path.parent)
        listed = manifest_items(path, files)
        dataset = Dataset(name or path.stem, path, listed, depends_on=files.depends_on)
    else:
        key, folder = _benchmark_and_folder(str(source))
        items, notes = BENCHMARKS[key].load(key, folder, root or folder)
        dataset = Dataset(name or key, folder, items, notes)
        class_prompt = class_prompt or BENCHMARKS[key].class_prompt
    return dataset if class_prompt is None else _with_prompts(dataset, class_prompt)


def _benchmark_and_folder(source: str) -> tuple[str, Path]:
    written, colon, folder = source.partition(":")
    key = written.lower()
    if key not in BENCHMARKS:
        if colon and re.fullmatch(r"[\w-]{2,}", key) and not folder.startswith("//"):
            raise InputError(unknown("benchmark", key, BENCHMARKS))
        raise InputError(
            f"{source} does not exist. Give a folder of media files, a manifest or "
            "BENCHMARK:FOLDER."
        )
    if not folder or not absolute(folder).is_dir():
        cause = f"{folder} is not a folder. " if folder else ""
        raise InputError(f"{cause}Write {key}:FOLDER, where FOLDER holds {BENCHMARKS[key].files}.")
    return key, absolute(folder)


def _with_prompts(dataset: Dataset, template: str) -> Dataset:
    if all(item.label is None for item in dataset.items):
        raise InputError(f"A class prompt needs labels, but no item of {dataset.source} has one.")
    items = [
        item
        if item.label is None
        else item._replace(captions=(*item.captions, template.replace("{label}", item.label)))
        for item in dataset.items
    ]
    return dataclasses.replace(dataset, items=items)


def absolute(path: str | Path) -> Path:
    return Path(os.path.abspath(os.path.expanduser(path)))
