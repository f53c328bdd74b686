"""Speed and memory, each as a ratio to a peer or a baseline measured in the same run."""

import featcache  # noqa: F401  (before torch, and for the baselines too: no telemetry, huge pages)
