"""Run frozen video, audio and text models once; search and evaluate from the cache."""

import importlib
import os
from typing import TYPE_CHECKING, Any

from featcache.custom import Sample, feature
from featcache.errors import AbsentError, FeatcacheError, InputError, StoreError

if TYPE_CHECKING:
    from featcache.api import extract, plan, rebuild
    from featcache.extraction.drift import verify
    from featcache.features.exchange.exporting import export
    from featcache.features.exchange.importing import import_features
    from featcache.features.leases import unpin
    from featcache.features.snapshot import open_snapshot as open
    from featcache.features.upkeep.compact import compact
    from featcache.features.upkeep.gc import gc
    from featcache.reporting.page import report

__all__ = [
    "AbsentError",
    "FeatcacheError",
    "InputError",
    "Sample",
    "StoreError",
    "compact",
    "export",
    "extract",
    "feature",
    "gc",
    "import_features",
    "open",
    "plan",
    "rebuild",
    "report",
    "unpin",
    "verify",
]

# The libraries read these as they are imported, and report usage to their makers without them.
for _name, _value in {
    "DO_NOT_TRACK": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "ORT_DISABLE_TELEMETRY": "1",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": "false",
    "PREFECT_TELEMETRY_ENABLE_RESOURCE_METRICS": "false",
}.items():
    os.environ.setdefault(_name, _value)

# Read as torch is imported. Huge pages spare it a fault for every 4 kB of each new tensor.
if os.path.exists("/sys/kernel/mm/transparent_hugepage"):
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")

# Imported on first use, so that decoder processes and `--help` start quickly.
_LAZY = {
    "extract": ("featcache.api", "extract"),
    "plan": ("featcache.api", "plan"),
    "rebuild": ("featcache.api", "rebuild"),
    "verify": ("featcache.extraction.drift", "verify"),
    "compact": ("featcache.features.upkeep.compact", "compact"),
    "gc": ("featcache.features.upkeep.gc", "gc"),
    "unpin": ("featcache.features.leases", "unpin"),
    "export": ("featcache.features.exchange.exporting", "export"),
    "import_features": ("featcache.features.exchange.importing", "import_features"),
    "report": ("featcache.reporting.page", "report"),
    "open": ("featcache.features.snapshot", "open_snapshot"),
}


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module 'featcache' has no attribute {name!r}")
    module, attribute = _LAZY[name]
    return getattr(importlib.import_module(module), attribute)
