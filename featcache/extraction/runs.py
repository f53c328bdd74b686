"""A record of each finished stage, from which later plans estimate their time."""

import json
from dataclasses import asdict, dataclass, field

from featcache.features.durable import publish, published, unique_id
from featcache.features.store import Store

_RECENT = 50
_MIN_ROWS = 20  # fewer say more about start-up than about the rate


@dataclass
class StageTimes:
    """Decoding and inference overlap, and are summed over their processes and threads."""

    loading: float = 0.0
    decoding: float = 0.0
    writing: float = 0.0
    running: float = 0.0  # on the clock, after loading
    inference: dict[str, float] = field(default_factory=dict)  # by feature key
    rows: dict[str, int] = field(default_factory=dict)

    def add(self, other: "StageTimes") -> None:
        """Those of several workers are summed, so a rate made from them is one worker's."""
        for name, value in vars(other).items():
            if isinstance(value, dict):
                own = getattr(self, name)
                own |= {key: own.get(key, 0) + each for key, each in value.items()}
            else:
                setattr(self, name, getattr(self, name) + value)


def record_stage(store: Store, times: StageTimes) -> None:
    publish(store.root / "runs" / f"{unique_id()}.json", json.dumps(asdict(times)).encode())


def recorded_stages(store: Store, most: int = _RECENT) -> list[StageTimes]:
    """The latest, oldest first."""
    paths = (
        store.root / "runs" / f"{name}.json"
        for name in published(store.root / "runs", ".json")[-most:]
    )
    return [StageTimes(**json.loads(path.read_bytes())) for path in paths]


def past_seconds_per_row(store: Store) -> dict[str, float]:
    """By feature key. A stage's time is shared among its features as its inference was."""
    rates = {}
    for times in recorded_stages(store):
        for key, seconds in times.inference.items():
            if times.rows.get(key, 0) >= _MIN_ROWS and seconds:
                share = seconds / sum(times.inference.values())
                rates[key] = times.running * share / times.rows[key]
    return rates
