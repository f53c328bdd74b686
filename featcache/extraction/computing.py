"""Computing one shard into the store, in this process."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np

from featcache.extraction.commits import Committer, Shape
from featcache.extraction.models import Models
from featcache.extraction.runs import StageTimes
from featcache.extraction.shards import Shard
from featcache.features.values import Array


@dataclass
class StageResult:
    written: dict[str, Array] = field(default_factory=dict)  # positions, by feature key
    faults: dict[tuple[str, int], str] = field(default_factory=dict)  # by key and position
    times: StageTimes = field(default_factory=StageTimes)
    shapes: dict[str, Shape | None] = field(default_factory=dict)


def compute(
    shard: Shard, models: Models, committer: Committer, on_progress: Callable[[int], None]
) -> StageResult:
    """`on_progress` gets the number of rows done, at least once a second. If it raises, or
    anything else does, the finished rows are committed first."""
    done = 0
    with models.running(shard, committer.commit) as batches:
        for results in batches:
            for result in results:
                committer.add(result)
            committer.commit_if_due()
            done += len(results)
            on_progress(done)
    written = {key: np.array(positions, np.int64) for key, positions in committer.written.items()}
    rows = {key: len(positions) for key, positions in written.items()}
    times = replace(models.times, writing=committer.seconds, rows=rows)
    return StageResult(written, committer.faults, times, committer.shapes)
