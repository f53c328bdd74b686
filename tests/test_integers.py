"""The products of bytes, and the order in which precisions are tried."""

import logging
import os
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import featcache
from featcache.backbones.clip import load_image_tower
from featcache.backbones.compute import Compute
from featcache.backbones.integers import BytePixels, FineLinear, has_vnni, multiplies_bytes
from featcache.media import read_frames
from featcache.teachers import teacher_of
from featcache.teachers.audit import AuditedRunner, worst_error
from featcache.teachers.probes import probe_picture
from tests.conftest import DEMO

CPU = Compute(torch.device("cpu"))
INTEGERS = replace(CPU.fastest, integers=True)
pytestmark = [
    pytest.mark.hardware,
    pytest.mark.skipif(not multiplies_bytes(CPU.device), reason="the CPU cannot multiply bytes"),
]
vnni = pytest.mark.skipif(not has_vnni(CPU.device), reason="the CPU has no VNNI")


@vnni
@given(st.integers(1, 40), st.integers(1, 300), st.integers(1, 70), st.integers(-6, 6))
def test_two_digits_come_close_to_float32(rows, width, outputs, exponent):
    random = torch.Generator().manual_seed(rows)
    x, weight, bias = (
        torch.randn(shape, generator=random)
        for shape in ((2, rows, width), (outputs, width), (outputs,))
    )
    x[0, 0], x[1] = 0, x[1] * 10.0**exponent
    pixels = torch.randint(256, x.shape, generator=random, dtype=torch.uint8)

    for ours, inputs in (
        (FineLinear(weight, bias)(x), x),
        (BytePixels(weight, bias)(pixels), pixels - 128.0),
    ):
        expected = inputs.double() @ weight.double().T + bias
        scale = inputs.norm(dim=-1, keepdim=True) * weight.norm(dim=-1) + bias.abs()
        assert ((ours - expected).abs() <= 1e-4 * scale).all()


WITHOUT_VNNI = """
import sys, torch, featcache
from featcache.backbones.compute import Compute
from featcache.backbones.integers import ByteProduct, has_vnni
from featcache.teachers import teacher_of
from featcache.teachers.precision import _reduced_paths

cpu, random = torch.device("cpu"), torch.Generator().manual_seed(0)
assert not has_vnni(cpu)
for rows, width in ((1, 64), (3, 7), (600, 768)):
    weight = torch.rand(40, width, generator=random) * torch.tensor([[1], [-1]]).repeat(20, 1)
    x = torch.randint(200, 256, (rows, width), generator=random, dtype=torch.uint8)
    product = ByteProduct.nearest(weight, torch.zeros(40), zero=0)(x)
    assert torch.allclose(product, x.float() @ weight.T, rtol=0.02), (rows, width)

spec = featcache.open(sys.argv[1])["clip"].spec
for precision in ("faithful", "fast"):
    teacher = teacher_of(spec)
    teacher.settings = teacher.settings.model_copy(update={"precision": precision})
    print(*_reduced_paths(teacher, spec.weights, Compute(cpu), "measured"), "float32")
"""


def test_without_vnni_no_sum_overflows_and_only_fast_takes_bytes(demo_store):
    limited = os.environ | {"ONEDNN_MAX_CPU_ISA": "AVX2", "ATEN_CPU_CAPABILITY": "avx2"}
    command = [sys.executable, "-c", WITHOUT_VNNI, demo_store]
    assert subprocess.check_output(command, env=limited, text=True) == "float32\nint8 float32\n"


@pytest.mark.parametrize("coarse, allowed", [pytest.param(False, 1e-3, marks=vnni), (True, 1e-2)])
@torch.inference_mode()
def test_real_clip_keeps_its_class_on_pictures_unlike_the_sample(demo_store, coarse, allowed):
    checkpoint = featcache.open(demo_store)["clip"].spec.weights
    exact, ours = (
        load_image_tower(checkpoint, c) for c in (CPU.reference, replace(INTEGERS, coarse=coarse))
    )
    random, (y, x) = np.random.default_rng(0), np.mgrid[:224, :224, :3][:2]
    flat = [np.full((224, 224, 3), colour) for colour in (0, 255, (0, 255, 0))]
    drawn = [
        random.integers(0, 256, (224, 224, 3)),
        (x + y) % 2 * 255,
        (y % 16 < 2) * (x % 7 < 5) * 255,
    ]
    real = [probe_picture(), *read_frames(DEMO / "nasa_13013.mp4", 2).pixels]
    staged = [ours.resize.stage(each.astype(np.uint8), CPU.device) for each in flat + drawn + real]

    def values(tower, frames):
        return np.stack([row["values"] for row in tower.run(tower.embed(torch.stack(frames)))])

    together = values(ours, staged)
    assert 3e-5 < worst_error(together, values(exact, staged)) < allowed
    assert worst_error(values(ours, staged[-1:]), together[-1:]) < allowed / 5


@pytest.mark.parametrize("teacher", ["ast", "imagebind_video", "imagebind_audio"])
@torch.inference_mode()
def test_the_other_towers_take_bytes_too(teacher, tiny, store):
    settings = {f"{teacher}.model": tiny(teacher.partition("_")[0]), f"{teacher}.precision": "fast"}
    featcache.extract(DEMO, store, teacher, settings=settings)
    spec = featcache.open(store)[teacher].spec
    exact, floats, integers = (
        teacher_of(spec).load(spec.weights, compute).probe()
        for compute in (CPU, CPU.fastest, replace(INTEGERS, coarse=True))
    )

    assert not np.array_equal(floats, integers) and worst_error(integers, exact) < 1e-2


@torch.inference_mode()
def test_a_miss_tries_the_next_precision_before_float32(extract, clips, store, caplog):
    extract(clips)
    spec = featcache.open(store)["clip"].spec
    frames = list(torch.from_numpy(read_frames(clips / "a.mp4").pixels[:, :, :64].copy()))

    def load(compute):
        return teacher_of(spec).load(spec.weights, compute)

    def values(runner):
        return np.stack([row["values"] for row in runner.encode(frames)])

    broken = load(CPU)
    broken.encode = lambda batch: [{"values": np.ones(32, "f4")} for _ in batch]
    for allowed, expected, words in ((1e-2, INTEGERS, ["int8"]), (1e-7, CPU, ["int8", "float32"])):
        with caplog.at_level(logging.WARNING, "featcache"):
            caplog.clear()
            runner = AuditedRunner("clip", broken, load, CPU, allowed, [INTEGERS])
            assert np.array_equal(values(runner), values(load(expected)))
        assert [message.split()[-1][:-1] for message in caplog.messages] == words
