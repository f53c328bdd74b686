"""A SAVE epoch of MSR-VTT 9k's size, and EagleNet's scores for all pairs, on random values."""

from pathlib import Path

import torch

from benchmarks import harness
from benchmarks.gpu_timing import timed
from benchmarks.synthetic import ROLES, features_for, synthetic_store
from featcache.methods.eaglenet.head import Head
from featcache.methods.eaglenet.noise import uniform
from featcache.train import train


def measure(scratch: Path, device: torch.device, small: bool) -> None:
    """The whole store takes 17 GB."""
    clips, steps, batch, side = (12, 1, 8, 16) if small else (9100, 1406, 128, 1000)
    store = synthetic_store(scratch / "nine-k", clips, ROLES.values(), captions=20, segments=70)
    settings = features_for(*ROLES) | {"max_steps": steps, "batch_size": batch}
    settings["validation_share"] = 0.01
    result = train("save", store, scratch / "run", settings=settings, device=device.type)
    work = f"SAVE, {result.steps:,} steps of {batch}"
    harness.row(work, "", harness.duration(result.seconds["steps"]), "")

    head, noise = (
        Head(512, 12, "relational", 4, False).to(device).eval(),
        uniform((21, 512), device),
    )
    texts, frames = (
        0.4 * torch.randn(*shape, device=device) for shape in ((side, 512), (side, 12, 512))
    )
    mask = torch.ones(side, 12, dtype=torch.bool, device=device)
    with torch.no_grad():
        calls = (
            timed(lambda: head(texts, frames, mask, lambda *_: noise, True), device)
            for _ in range(2)
        )
        harness.row(f"EagleNet, {side:,} x {side:,} pairs", "", harness.duration(min(calls)), "")
