"""What an evaluation reports, and its copy in a run's folder, from which a report is made."""

import contextlib
import json
from dataclasses import asdict, dataclass, field
from pathlib import Path

from pydantic import TypeAdapter

from featcache.eval.measures import Measures
from featcache.features.catalog import DatasetHistory
from featcache.features.durable import publish
from featcache.features.fingerprints import digest_json, signature
from featcache.methods.runs import Run


@dataclass(frozen=True, kw_only=True)
class Evaluation(Measures):
    """With several languages, its own figures are the means of theirs."""

    method: str
    dataset: str
    split: str
    gallery: int
    left_out: dict[str, int]  # items without a usable value, by status
    features: list[str]
    languages: dict[str, Measures] = field(default_factory=dict)
    teacher: Measures | None = None  # in English
    gap: dict[str, float] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


def keep(result: Evaluation, run: Run, history: DatasetHistory) -> None:
    """Of the run's best epoch. A read-only run keeps nothing."""
    with contextlib.suppress(OSError):
        content = {"of": _stamp(run, history), "result": asdict(result)}
        publish(_path(run, history, result.split), json.dumps(content, indent=1).encode())


def kept(run: Run, history: DatasetHistory, split: str) -> Evaluation | None:
    """Only if neither the weights nor the dataset has changed since."""
    with contextlib.suppress(OSError, ValueError, KeyError):
        content = json.loads(_path(run, history, split).read_bytes())
        if content["of"] == _stamp(run, history):
            return TypeAdapter(Evaluation).validate_python(content["result"])
    return None


def _path(run: Run, history: DatasetHistory, split: str) -> Path:
    return run.folder / "evaluations" / f"{digest_json([history.name, split])[:20]}.json"


def _stamp(run: Run, history: DatasetHistory) -> str:
    weights = [signature(part.weights_path("best").stat()) for part in run.parts()]
    return digest_json([weights, history.current and history.current.table])
