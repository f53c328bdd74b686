"""Small real media files and models, made without a system FFmpeg."""

import json
import subprocess
import sys
import wave
from fractions import Fraction

import av
import numpy as np

FEATCACHE = [sys.executable, "-m", "featcache"]


def cli(*arguments, **options):
    command = [*FEATCACHE, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=300, **options)


def cli_json(*arguments, **options):
    done = cli(*arguments, "--json", **options)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def picture(seed, number, width=96, height=64):
    """A drifting texture, different for every seed and frame."""
    cells = np.random.default_rng(seed).integers(0, 256, (8, 12, 3), np.uint8)
    image = np.roll(
        cells[np.arange(height) * 8 // height][:, np.arange(width) * 12 // width], number, 1
    )
    image[: height // 4, : 1 + number % width] = 255
    return image


def tone(seconds, rate=16000, hertz=440):
    return (0.4 * np.sin(2 * np.pi * hertz * np.arange(round(seconds * rate)) / rate)).astype("f4")


def noise(seconds, rate=16000, seed=0):
    """Its loudness and pitch wander, so that no two stretches are alike."""
    random, steps = np.random.default_rng(seed), np.arange(round(seconds * rate))
    loudness, hertz = (
        np.interp(steps, np.arange(0, len(steps) + rate, rate // 2), knots)
        for knots in random.uniform(0.02, 1, (2, len(range(0, len(steps) + rate, rate // 2))))
    )
    whistle = np.sin(2 * np.pi * np.cumsum(3000 * hertz) / rate)
    return (loudness**2 * (0.1 * random.standard_normal(len(steps)) + 0.3 * whistle)).astype("f4")


def write_video(
    path,
    seed=0,
    frames=30,
    codec="libx264",
    options=None,
    sound=None,
    size=(96, 64),
    prepare=None,
    muxer=None,
):
    """At 10 frames a second. `sound` is mono at 16 kHz; `prepare` may alter the video stream."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w", options=muxer or {}) as container:
        video = container.add_stream(codec, 10, options={"g": "12", **(options or {})})
        video.width, video.height = size
        video.codec_context.thread_count = 1
        if prepare:
            prepare(video)
        audio = None if sound is None else container.add_stream("aac", 16000, layout="mono")
        for number in range(frames):
            frame = av.VideoFrame.from_ndarray(picture(seed, number, *size), "rgb24")
            frame.pts, frame.time_base = number, Fraction(1, 10)
            container.mux(video.encode(frame))
        container.mux(video.encode())
        if audio:
            _mux_sound(container, audio, sound)
    return path


def write_audio(path, samples, codec):
    with av.open(str(path), "w") as container:
        _mux_sound(container, container.add_stream(codec, 16000, layout="mono"), samples)
    return path


def _mux_sound(container, stream, samples):
    frame = av.AudioFrame.from_ndarray(samples[None].astype("f4"), "fltp", "mono")
    frame.sample_rate, frame.pts = 16000, 0
    container.mux(stream.encode(frame))
    container.mux(stream.encode())


def write_wav(path, samples, rate=16000, repeats=1):
    path.parent.mkdir(parents=True, exist_ok=True)
    data = (np.clip(samples, -1, 1) * 32767).astype("<i2").tobytes()
    with wave.open(str(path), "wb") as file:
        file.setparams((1, 2, rate, 0, "NONE", ""))
        for _ in range(repeats):
            file.writeframes(data)
    return path


def save_clip_model(folder, seed=0, vision=None, preprocess=None, quick_gelu=True):
    import open_clip
    import torch
    from safetensors.torch import save_file

    config = {
        "embed_dim": 32,
        "quick_gelu": quick_gelu,
        "vision_cfg": vision
        or {"image_size": 64, "layers": 2, "width": 64, "patch_size": 16, "head_width": 32},
        "text_cfg": {
            "context_length": 77,
            "vocab_size": 49408,
            "width": 32,
            "heads": 2,
            "layers": 2,
        },
    }
    torch.manual_seed(seed)
    state = open_clip.CLIP(**config).state_dict()
    for name, tensor in state.items():
        if name.endswith("bias"):  # they start at zero, where a mistake in them would not show
            tensor.normal_(std=0.05)
    folder.mkdir(parents=True, exist_ok=True)
    save_file(state, folder / "open_clip_model.safetensors")
    document = {"model_cfg": config, "preprocess_cfg": preprocess or {}}
    (folder / "open_clip_config.json").write_text(json.dumps(document))
    return str(folder)


def counts(summary, feature="clip"):
    each = summary.features[feature]
    return each.computed, each.cached, each.absent, each.failed
