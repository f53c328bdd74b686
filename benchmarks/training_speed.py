"""The loader, the methods' hot spots and evaluation, each beside a baseline in the same process.

    python -m benchmarks.training_speed [PART ...]

Values are random, except in `epoch`, which uses real CLIP on MSR-VTT clips.
"""

import statistics
import sys
import time
from pathlib import Path
from unittest import mock

import numpy as np
import torch
import zarr
from torch.utils.flop_counter import FlopCounterMode

import featcache
from benchmarks import floors, harness
from benchmarks.harness import FEATCACHE, header, row, scratch
from benchmarks.synthetic import ROLES, features_for, synthetic_store
from featcache.backbones.compute import Compute, choose_device
from featcache.methods.eaglenet import sigmoid_loss
from featcache.methods.eaglenet.graph import Relation
from featcache.methods.eaglenet.head import Head, Pairs, support_texts
from featcache.methods.eaglenet.noise import uniform
from featcache.methods.save.fusion import ResamplerBlock, standardised
from featcache.train import train
from featcache.train.steps import Stepper
from tests import direct

DEVICE = choose_device("auto")


def timed(call, repeats=3):
    times = []
    for _ in range(repeats):
        started = time.perf_counter()
        call()
        if DEVICE.type == "cuda":
            torch.cuda.synchronize()
        times.append(time.perf_counter() - started)
    return statistics.median(times)


def compared(label, ours, theirs, *others):
    row(
        label,
        harness.duration(ours),
        harness.duration(theirs),
        f"{theirs / ours:,.{2 if theirs < 10 * ours else 0}f}x",
        *others,
    )


def loader(folder):
    header("Shuffled 128 x [12, 512], 50 segments", "featcache", "Baseline", "Baseline / featcache")
    count, random = 50_000, np.random.default_rng(0)
    for backend in ("zarr", "hdf5"):
        store = synthetic_store(folder / backend, count, ["clip"], segments=50, backend=backend)
        data = featcache.open(store)
        np.save(folder / "all.npy", data["clip"].take(data.ids))
        mapped = np.asarray(np.load(folder / "all.npy", mmap_mode="r"))
        batches = data.loader("clip", 128, shuffle=True, drop_last=True)

        def plain(mapped=mapped):
            for rows in random.permutation(count)[: 390 * 128].reshape(-1, 128):
                torch.from_numpy(mapped[rows])

        ours = timed(lambda batches=batches: sum(1 for _ in batches), 9) / 390
        compared(f"{backend}, against one NumPy memmap", ours, timed(plain, 9) / 390)
        if backend == "zarr":
            whole = zarr.create_array(
                folder / "whole.zarr",
                data=mapped,
                chunks=(1, 12, 512),
                shards=(1000, 12, 512),
                compressors=None,
            )
            theirs = timed(lambda whole=whole: whole.oindex[random.permutation(count)[:128]], 21)
            compared("zarr, against zarr's own indexing", ours, theirs)


def epoch(folder):
    """The baseline's steps are ours, plus what it takes to decode and encode each batch anew."""
    import open_clip
    from PIL import Image

    from benchmarks.peers.documented import pictures
    from benchmarks.training_quality import msrvtt_store

    model, _, preprocess = open_clip.create_model_and_transforms("ViT-B-32-quickgelu", "openai")
    model, data = model.eval().to(DEVICE), featcache.open(msrvtt_store(), "msrvtt")
    items, reduced = [data.item(each) for each in data.ids[:32]], Compute(DEVICE).fastest.dtype

    @torch.no_grad()
    def encode(some):
        frames = [preprocess(Image.fromarray(x)) for item in some for x in pictures(item.path, 12)]
        with torch.autocast(DEVICE.type, reduced, enabled=reduced != torch.float32):
            model.encode_image(torch.stack(frames).to(DEVICE))
            model.encode_text(open_clip.tokenize([item.captions[0] for item in some]).to(DEVICE))

    encode(items[:1])
    anew = timed(lambda: [encode(items[n : n + 4]) for n in range(0, 32, 4)], 1) / 32
    header("An example of an epoch", "featcache", "Decoding and encoding", "Ratio", "Waiting")
    for pooling in ("transformer", "mean"):
        settings = {"pooling": pooling, "epochs": 1 if pooling == "transformer" else 20}
        result = train(
            "clip4clip", data.store.root, folder / pooling, settings=settings, name="msrvtt"
        )
        ours = result.seconds["steps"] / (128 * result.steps)
        compared(f"clip4clip, {pooling}", ours, ours + anew, waiting(result))


def waiting(result):
    return f"{100 * result.seconds['waiting'] / result.seconds['steps']:.1f} %"


def eaglenet(_):
    torch.manual_seed(0)
    head = Head(512, 12, "relational", 4, False).to(DEVICE).eval()
    unread = [
        each.to(DEVICE)
        for each in (Relation(512, 4, 512), Relation(512, 4, 512), torch.nn.Linear(512, 512, False))
    ]
    texts, frames = (
        0.4 * torch.randn(64, 512, device=DEVICE),
        0.4 * torch.randn(64, 12, 512, device=DEVICE),
    )
    mask, table = torch.ones(64, 12, dtype=torch.bool, device=DEVICE), uniform((21, 512), DEVICE)

    def theirs(videos, noise):
        """In blocks of the size at which it is fastest."""
        step = 1 if DEVICE.type == "cpu" else 64
        blocks = (slice(first, first + step) for first in range(0, videos, step))
        parts = [
            direct.eaglenet_pairs(head, texts, frames[b], mask[b], noise(step), unread)
            for b in blocks
        ]
        return Pairs(*map(torch.cat, zip(*parts, strict=True)))

    header("EagleNet", "featcache", "Direct form", "Ratio", "Largest difference")
    with torch.no_grad():
        calls = (
            lambda: head(texts, frames, mask, lambda *_: table, True).scores,
            lambda: theirs(64, lambda n: table.expand(n, 64, -1, -1)).scores,
        )
        difference = (calls[0]() - calls[1]()).abs().max()
        compared("Scoring 64 x 64 pairs", timed(calls[0]), timed(calls[1], 1), f"{difference:.0e}")

    def step(forward, dtype):
        with torch.autocast(DEVICE.type, dtype, enabled=dtype != torch.float32):
            pairs = forward()
            support = (support_texts(texts, pairs, pairs.pooled.mean(1)) * pairs.pooled).sum(-1)
        scale, bias = torch.tensor(4.77), torch.tensor(-12.93)
        sum(sigmoid_loss(each, scale, bias) for each in (pairs.scores, support)).backward()

    def drawn(videos, some):
        return uniform((len(range(64)[videos]), len(range(64)[some]), 21, 512), DEVICE)

    head.train()
    for dtype in dict.fromkeys((torch.float32, Compute(DEVICE).fastest.dtype)):
        ours = timed(lambda d=dtype: step(lambda: head(texts, frames, mask, drawn), d))
        slow = timed(
            lambda d=dtype: step(
                lambda: theirs(64, lambda n: torch.rand(n, 64, 21, 512, device=DEVICE)), d
            ),
            1,
        )
        compared(f"The head's part of a step of 64, {str(dtype)[6:]}", ours, slow, "")


@torch.no_grad()
def resampler(_):
    """The four blocks' cross-attention, with our one shared norm counted in."""
    blocks = [ResamplerBlock(512, 8).to(DEVICE) for _ in range(4)]
    x, audio = torch.randn(16, 12, 512, device=DEVICE), torch.randn(16, 1213, 512, device=DEVICE)

    def ours():
        shared = standardised(audio)
        return torch.stack([block.read(x, shared) for block in blocks])

    def theirs():
        return torch.stack([direct.resampler_attention(block, x, audio) for block in blocks])

    header("SAVE's resampler", "featcache", "Direct form", "Ratio", "Largest difference")
    difference = f"{(ours() - theirs()).abs().max():.0e}"
    compared("Cross-attention for 16 clips", timed(ours, 5), timed(theirs, 5), difference)


def steps(folder):
    store = synthetic_store(folder / "store", 400, ROLES.values(), captions=20, segments=4)
    header("Method, at its own batch size", "A step", "Waiting for data", "Over the floor")
    for method, roles, count in (
        ("clip4clip", 2, 20),
        ("eaglenet", 2, 6),
        ("avigate", 3, 4),
        ("save", 6, 4),
    ):
        settings = features_for(*list(ROLES)[:roles]) | {
            "max_steps": count,
            "validation_share": 0.02,
        }
        result = train(method, store, folder / method, settings=settings, progress=False)
        seconds, counter = result.seconds["steps"] / result.steps, FlopCounterMode(display=False)
        with mock.patch.object(Stepper, "step", counted(counter)):
            once = settings | {"max_steps": 1}
            train(method, store, folder / f"{method}-once", settings=once, progress=False)
        floor = counter.get_total_flops() / floors.matrix_flops()
        row(f"`{method}`", harness.duration(seconds), waiting(result), f"{seconds / floor:.1f}x")


def counted(counter, step=Stepper.step):
    def counting(*arguments):
        with counter:
            return step(*arguments)

    return counting


def gallery(folder: Path):
    header("100,000 captions against 100,000 clips", "Peak PSS", "Time")
    store = synthetic_store(folder / "store", 100_000, ["clip", "clip_text"], segments=10)
    options = ["--set", "features.media=clip", "--set", "features.text=clip_text"]
    started = time.perf_counter()
    peak = harness.peak_bytes(*FEATCACHE, "evaluate", "zero-shot", "--store", store, *options)
    row("zero-shot", f"{peak / 1e9:.2f} GB", f"{time.perf_counter() - started:.0f} s")


if __name__ == "__main__":
    for part in sys.argv[1:] or ("loader", "epoch", "eaglenet", "resampler", "steps", "gallery"):
        with scratch() as root:
            globals()[part](root)
