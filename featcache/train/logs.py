"""A run's JSON Lines log and its TensorBoard events."""

import json
from pathlib import Path
from typing import Any

from featcache.features.durable import publish


class Logs:
    def __init__(self, folder: Path, kept_bytes: int, step: int) -> None:
        """What was logged after the checkpoint at `step` will happen again, so it is dropped."""
        from torch.utils.tensorboard import SummaryWriter

        path = folder / "log.jsonl"
        publish(path, path.read_bytes()[:kept_bytes] if path.exists() else b"")
        self._file = path.open("ab", buffering=0)
        self._board: Any = SummaryWriter(folder / "tensorboard", purge_step=step + 1 if step else 0)

    @property
    def size_bytes(self) -> int:
        return self._file.tell()

    def add(self, kind: str, step: int, epoch: int, figures: dict[str, float]) -> None:
        line = {"kind": kind, "step": step, "epoch": epoch, **figures}
        self._file.write(json.dumps(line).encode() + b"\n")
        for name, value in figures.items():
            self._board.add_scalar(f"{kind}/{name}", value, step)

    def close(self) -> None:
        self._file.close()
        self._board.close()
