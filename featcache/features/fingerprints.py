"""Content hashes of files, spans and texts."""

import json
import os
from pathlib import Path
from typing import Any

import xxhash

# Size, modification time, change time and inode. No program can set the change time back.
Signature = tuple[int, int, int, int]


def digest_json(value: Any) -> str:
    return xxhash.xxh3_128_hexdigest(json.dumps(value, sort_keys=True).encode())


def digest_file(path: str | Path) -> bytes:
    hasher = xxhash.xxh3_128()
    with open(path, "rb", buffering=0) as file:
        while block := file.read(2**20):
            hasher.update(block)
    return hasher.digest()


def text_fingerprint(text: str) -> bytes:
    return xxhash.xxh3_128_digest(b"text\0" + text.encode())


def joint_fingerprint(*parts: bytes | None) -> bytes | None:
    """Unknown if any part is."""
    return None if None in parts else xxhash.xxh3_128_digest(b"".join(filter(None, parts)))


def span_fingerprint(file_digest: bytes, start: float | None, end: float | None) -> bytes:
    if start is None and end is None:
        return file_digest
    return xxhash.xxh3_128_digest(b"span\0" + file_digest + f"{start!r},{end!r}".encode())


def signature(info: os.stat_result) -> Signature:
    return info.st_size, info.st_mtime_ns, info.st_ctime_ns, info.st_ino & (2**63 - 1)
