"""What a training run reports."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class EpochResult:
    epoch: int  # 0 is the model before training
    loss: float | None  # the mean of its steps
    validation: dict[str, float]


@dataclass(frozen=True)
class Training:
    method: str
    run: str
    dataset: str
    snapshot: str
    features: dict[str, str]  # by role
    notes: list[str]
    items: int = 0
    examples: int = 0
    validation_items: int = 0
    left_out: dict[str, int] = field(default_factory=dict)  # items, by status
    epochs: list[EpochResult] = field(default_factory=list)
    best_epoch: int = 0
    steps: int = 0
    seconds: dict[str, float] = field(default_factory=dict)  # in steps, of that waiting, validating
    parts: dict[str, "Training"] = field(default_factory=dict)  # if each language has a model
