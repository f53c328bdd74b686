"""Writing files so that a reader, or a machine after a crash, sees all of one or none."""

import contextlib
import os
import secrets
import shutil
import time
from pathlib import Path

import pyarrow as pa
import xxhash

from featcache.errors import StoreError

REPAIR = "Run featcache verify --repair, and then extract again."
_SEAL_LENGTH = 32


class DamagedError(StoreError):
    """What was read is not what was written."""


class VanishedError(StoreError):
    """A file that was listed, or that a snapshot names, is not there."""


def unique_id() -> str:
    """Unique per attempt, and ordered by time."""
    return f"{time.time_ns():016x}-{secrets.token_hex(6)}"


def sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def sync_tree(root: Path) -> None:
    """Flush a file or a folder with all it holds, and its entry in its parent."""
    for path in (*root.rglob("*"), root, root.parent):
        sync(path)


def remove(path: Path) -> None:
    """A file, or a folder with all it holds. Another process may be removing it too."""
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path, ignore_errors=True)
    else:
        path.unlink(missing_ok=True)


def set_aside(path: Path) -> None:
    """Hide a damaged file from readers. `gc` removes it after its grace period."""
    with contextlib.suppress(FileNotFoundError):
        hidden = path.rename(path.with_name(f".{path.name}.damaged"))
        with contextlib.suppress(PermissionError):  # it is another user's
            os.utime(hidden)


def make_folder(folder: Path) -> None:
    if not folder.is_dir():
        make_folder(folder.parent)
        folder.mkdir(exist_ok=True)
        sync(folder.parent)


def publish(path: Path, data: bytes, modified: float | None = None) -> None:
    """Put `data` at `path` by one rename. Readers pass over the hidden temporary name."""
    make_folder(path.parent)
    temporary = path.with_name(f".{unique_id()}.tmp")
    try:
        with temporary.open("wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        if modified is not None:
            os.utime(temporary, (modified, modified))
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)
    sync(path.parent)


def published(folder: Path, suffix: str) -> list[str]:
    """The sorted names, less `suffix`, of what was published in `folder`."""
    try:
        names = os.listdir(folder)
    except FileNotFoundError:
        return []
    return sorted(n.removesuffix(suffix) for n in names if n.endswith(suffix) and n[0] != ".")


def sealed(stem: str, data: bytes) -> str:
    """A name that ends in the digest of the file's content."""
    return f"{stem}_{xxhash.xxh3_128_hexdigest(data)}".lstrip("_")


def read_sealed(path: Path) -> pa.Buffer:
    """The content, checked against the digest that the name ends in."""
    try:
        with pa.OSFile(os.fsencode(path)) as file:
            data = file.read_buffer()
    except FileNotFoundError:
        raise VanishedError(
            f"{path} is gone. A snapshot that is neither leased nor pinned can be removed by gc; "
            "otherwise run featcache verify."
        ) from None
    except OSError as error:
        raise StoreError(f"Cannot read {path}: {error}") from None
    seal = path.stem.rpartition("_")[2]
    if len(seal) == _SEAL_LENGTH and seal != xxhash.xxh3_128_hexdigest(data):
        raise DamagedError(f"{path} is damaged. {REPAIR}")
    return data
