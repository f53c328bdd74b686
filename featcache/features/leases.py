"""What keeps a snapshot from `gc`: a lease, which expires, and a pin, which does not."""

import contextlib
import os
import time
from dataclasses import dataclass
from pathlib import Path

from pydantic import ValidationError

from featcache.errors import InputError, StoreError
from featcache.features.durable import publish, published
from featcache.features.fingerprints import digest_json
from featcache.features.spec import Record
from featcache.features.store import Store

LEASE_SECONDS = 7 * 24 * 3600
_RENEW_SECONDS = 3600


class Pin(Record):
    snapshot: str
    holder: str  # such as a training run's folder


@dataclass(frozen=True)
class Unpinned:
    pins: list[dict[str, str]]
    leases: list[str]


def record_path(store: Store, snapshot_id: str) -> Path:
    return store.root / "snapshots" / f"{snapshot_id}.json"


def lease_expiry(store: Store, snapshot_id: str) -> float:
    try:
        return record_path(store, snapshot_id).stat().st_mtime
    except FileNotFoundError:
        return 0


def leases(store: Store) -> dict[str, float]:
    """When each recorded snapshot's lease ends, or ended."""
    return {id: lease_expiry(store, id) for id in published(store.root / "snapshots", ".json")}


def lease(store: Store, snapshot_id: str, record: bytes) -> None:
    """Written anew, because only its owner may set a file's time, and stores are shared."""
    expiry = time.time() + LEASE_SECONDS
    if lease_expiry(store, snapshot_id) < expiry - _RENEW_SECONDS:
        publish(record_path(store, snapshot_id), record, modified=expiry)


def add_pin(store: Store, pin: Pin) -> None:
    name = digest_json([pin.snapshot, pin.holder])[:20]
    publish(store.root / "pins" / f"{name}.json", pin.model_dump_json().encode())


def pins(store: Store) -> dict[Path, Pin]:
    found = {}
    for name in published(store.root / "pins", ".json"):
        path = store.root / "pins" / f"{name}.json"
        try:
            with contextlib.suppress(FileNotFoundError):  # just unpinned
                found[path] = Pin.model_validate_json(path.read_bytes())
        except (OSError, ValidationError):
            raise StoreError(f"Cannot read the pin {path}. Restore it, or delete it.") from None
    return found


def unpin(
    store: str | Path, which: str | Path | None = None, *, all: bool = False, lease: bool = False
) -> Unpinned:
    """Release the pins of a snapshot id or a holder, or `all`. With `lease`, end leases too."""
    root = Store.existing(store)
    held = pins(root)
    names = {str(which), os.path.abspath(which), os.path.realpath(which)} if which else set()
    chosen = {path: pin for path, pin in held.items() if all or names & {pin.snapshot, pin.holder}}
    names |= {pin.snapshot for pin in chosen.values()}
    leased = [id for id, end in leases(root).items() if end > time.time() and (all or id in names)]
    ended = leased if lease else []
    if all == bool(which) or not (all or chosen or ended):
        listing = "; ".join(f"{pin.snapshot} by {pin.holder}" for pin in held.values()) or "none"
        cause = f"Nothing is pinned as {which}" if which and not all else "Name one pin, or --all"
        raise InputError(f"{cause}. The store's pins: {listing}.")
    root.check_writable()
    for path in chosen:
        path.unlink(missing_ok=True)
    for snapshot_id in ended:
        os.utime(record_path(root, snapshot_id))
    return Unpinned([pin.model_dump() for pin in chosen.values()], ended)
