"""All that a run needs in order to go on, written by one rename."""

import io
import pickle
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from pydantic import TypeAdapter

from featcache.errors import FeatcacheError
from featcache.features.durable import publish
from featcache.methods.model import Model
from featcache.train.results import EpochResult
from featcache.train.steps import Stepper


@dataclass
class Progress:
    step: int = 0  # how many are done
    epochs: list[EpochResult] = field(default_factory=list)
    best_epoch: int = 0
    epoch_loss: float = 0.0  # the sum so far
    log_bytes: int = 0
    seconds: dict[str, float] = field(
        default_factory=lambda: {"steps": 0.0, "waiting": 0.0, "validating": 0.0}
    )


def save_checkpoint(path: Path, model: Model[Any], stepper: Stepper, progress: Progress) -> None:
    state = {
        "model": model.learned_state(),
        "optimiser": stepper.optimiser.state_dict(),
        "scaler": stepper.scaler.state_dict(),
        "progress": asdict(progress),
    }
    torch.save(state, file := io.BytesIO())
    publish(path, file.getvalue())


def load_checkpoint(path: Path, model: Model[Any], stepper: Stepper) -> Progress:
    if not path.exists():
        return Progress()
    try:
        state = torch.load(path, "cpu", weights_only=True)
    except (RuntimeError, EOFError, OSError, pickle.UnpicklingError) as error:
        cause = str(error).partition("\n")[0]
        raise FeatcacheError(f"Cannot read {path} ({cause}). Delete it to start over.") from None
    model.restore(state["model"])
    stepper.optimiser.load_state_dict(state["optimiser"])
    stepper.scaler.load_state_dict(state["scaler"])
    return TypeAdapter(Progress).validate_python(state["progress"])


def save_weights(path: Path, model: Model[Any]) -> None:
    publish(
        path, safetensors.torch.save({n: x.contiguous() for n, x in model.learned_state().items()})
    )
