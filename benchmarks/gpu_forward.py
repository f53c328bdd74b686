"""One batch through each network, against its library's module under autocast.

featcache starts from frames or samples in the host's memory and ends there. The baseline starts
from its preprocessed input on the device.
"""

from pathlib import Path

import numpy as np
import open_clip
import torch
import transformers as hf
from torch import nn

from benchmarks import true_size
from benchmarks.gpu_timing import half_precision, report, timed
from benchmarks.peers.documented import imagebind_network
from featcache.backbones.checkpoints import Resolver
from featcache.backbones.compute import Compute
from featcache.features.store import Store
from featcache.teachers import TEACHERS, sound
from tests.models.audio import save_clap


def cases(scratch: Path, device: torch.device):
    """The teacher, its settings and a unit; the library's call, and the shape of a unit for it."""
    random, still = np.random.default_rng(0), torch.randint(256, (224, 224, 3), dtype=torch.uint8)
    folder = true_size.random_clip(scratch / "clip", "ViT-B-32-quickgelu")
    network = open_clip.create_model(f"local-dir:{folder}").eval().to(device)
    yield "clip", {"model": str(folder)}, still, network.encode_image, (3, 224, 224)

    folder, frames = (
        true_size.model("ast"),
        sound.framed(random.normal(0, 0.1, 160_000).astype("f4")),
    )
    yield (
        "ast",
        {"model": folder},
        frames,
        hf.ASTModel.from_pretrained(folder).to(device),
        (1024, 128),
    )

    folder, samples = save_clap(scratch / "clap", {}), random.normal(0, 0.1, 480_000).astype("f4")
    network = hf.ClapModel.from_pretrained(folder).to(device)
    yield "clap", {"model": str(folder)}, samples, network.get_audio_features, (1, 1001, 64)

    settings = {"model": true_size.model("imagebind"), "sampling": "stills"}
    stem = nn.Conv3d(3, 1280, (2, 14, 14), (2, 14, 14), bias=False)
    network = imagebind_network(stem, 1280, 32, 16, device)
    yield "imagebind_video", settings, still, network, (3, 2, 224, 224)


@torch.inference_mode()
def compare(scratch: Path, device: torch.device, small: bool) -> None:
    for name, settings, unit, theirs, shape in cases(scratch, device):
        teacher = TEACHERS[name](TEACHERS[name].settings_type(**settings))
        checkpoint = teacher.checkpoint(Resolver(Store.at(scratch / "none")))
        runner = teacher.load(checkpoint, Compute(device).fastest)
        size, repeats = (1, 1) if small else (runner.batch_size, 10)
        inputs = torch.randn(size, *shape, device=device)

        def baseline(theirs=theirs, inputs=inputs):
            with torch.autocast(device.type, half_precision(device)):
                theirs(inputs)

        works = baseline, lambda runner=runner, batch=[unit] * size: runner.encode(batch)
        times = (min(timed(work, device) for _ in range(repeats)) for work in works)
        report(f"`{name}`, a batch of {size}", *times)
