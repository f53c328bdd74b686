"""The GPU targets, with true-size random weights: no network, no Prefect, no test data.

Random weights show speed, never quality. `--device cpu --small` checks the script itself.
"""

import argparse
import os
from pathlib import Path

import av
import numpy as np
import open_clip
import torch
from transformers import WhisperConfig, WhisperFeatureExtractor, WhisperForConditionalGeneration

import featcache
from benchmarks import gpu_forward, gpu_methods, harness, true_size
from benchmarks.gpu_timing import half_precision, report, timed
from featcache.backbones.checkpoints import Resolver
from featcache.backbones.compute import Compute, choose_device
from featcache.backbones.whisper import Whisper
from featcache.backbones.whisper_files import locate_whisper
from featcache.features.store import Store

ARCHITECTURE = "ViT-B-32-quickgelu"
LARGE_V3 = {"d_model": 1280, "layers": 32, "heads": 20}
TINY = {"d_model": 384, "layers": 4, "heads": 6}
PROMPT, NEW_TOKENS = [50258, 50259, 50360, 50364], 64


def write_clips(folder: Path, count: int) -> list[Path]:
    """10 s of drifting texture at 360p and 30 fps. A trailing box makes each copy distinct."""
    folder.mkdir()
    first, texture = (
        folder / "0.mp4",
        np.random.default_rng(0).integers(0, 256, (45, 160, 3), np.uint8),
    )
    texture = texture.repeat(8, 0).repeat(8, 1)
    with av.open(str(first), "w") as container:
        stream = container.add_stream("libx264", 30, options={"g": "60", "preset": "fast"})
        stream.width, stream.height = 640, 360
        for number in range(300):
            pixels = np.ascontiguousarray(texture[:, 2 * number : 2 * number + 640])
            container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, "rgb24")))
        container.mux(stream.encode())
    for number in range(1, count):
        (folder / f"{number}.mp4").write_bytes(
            first.read_bytes() + b"\0\0\0\x0cfree" + number.to_bytes(4)
        )
    return sorted(folder.iterdir())


class PlainClips(torch.utils.data.Dataset):
    def __init__(self, paths, preprocess):
        self.paths, self.preprocess = paths, preprocess

    def __len__(self):
        return len(self.paths)

    def __getitem__(self, index):
        with av.open(str(self.paths[index])) as container:
            wanted = {int((i + 0.5) / 12 * container.streams.video[0].frames) for i in range(12)}
            frames = (frame for n, frame in enumerate(container.decode(video=0)) if n in wanted)
            return torch.stack([self.preprocess(frame.to_image()) for frame in frames])


def clip(scratch: Path, device: torch.device, count: int, cores: int) -> None:
    true_size.random_clip(scratch / "clip", ARCHITECTURE)
    model, _, preprocess = open_clip.create_model_and_transforms(f"local-dir:{scratch / 'clip'}")
    paths = write_clips(scratch / "clips", count)
    model = model.eval().to(device)

    def baseline():
        options = {"num_workers": cores, "pin_memory": device.type == "cuda"}
        loader = torch.utils.data.DataLoader(PlainClips(paths, preprocess), 8, **options)
        with torch.inference_mode(), torch.autocast(device.type, half_precision(device)):
            batches = (frames.flatten(0, 1).to(device, non_blocking=True) for frames in loader)
            embeddings = torch.cat([model.encode_image(batch).float() for batch in batches])
        np.save(scratch / "baseline.npy", embeddings.cpu().numpy())

    def ours():
        settings = {"clip.model": scratch / "clip"}
        summary = featcache.extract(
            scratch / "clips", scratch / "store", "clip", settings=settings, device=device.type
        )
        assert summary.features["clip"].computed == count

    report(
        f"CLIP, {count} clips, files to features (ours also loads its model)",
        timed(baseline, device),
        timed(ours, device),
    )


@torch.inference_mode()
def whisper(scratch: Path, device: torch.device, size: dict[str, int], batch: int) -> None:
    sides = {
        "layers": size["layers"],
        "attention_heads": size["heads"],
        "ffn_dim": 4 * size["d_model"],
    }
    shape = {
        f"{side}_{name}": value for side in ("encoder", "decoder") for name, value in sides.items()
    }
    config = WhisperConfig(
        vocab_size=51866,
        num_mel_bins=128,
        d_model=size["d_model"],
        decoder_start_token_id=PROMPT[0],
        **shape,
    )
    theirs = WhisperForConditionalGeneration(config).eval().to(device, half_precision(device))
    theirs.generation_config.no_timestamps_token_id = PROMPT[-1]
    theirs.save_pretrained(scratch / "whisper")
    (scratch / "whisper/vocab.json").write_text("{}")
    checkpoint = Resolver(Store.at(scratch / "none")).resolve(
        "whisper", str(scratch / "whisper"), locate_whisper
    )
    model = Whisper(checkpoint, Compute(device).fastest)
    sounds = list(np.random.default_rng(0).normal(0, 0.1, (batch, 480000)).astype(np.float32))
    extractor = WhisperFeatureExtractor(feature_size=128)

    def baseline():
        mel = extractor(sounds, sampling_rate=16000, return_tensors="pt", device=device.type)
        states = theirs.model.encoder(mel.input_features.to(device, theirs.dtype))
        tokens, cache = torch.tensor([PROMPT] * batch, device=device), None
        for _ in range(NEW_TOKENS):
            output = theirs(encoder_outputs=states, decoder_input_ids=tokens, past_key_values=cache)
            tokens, cache = output.logits[:, -1:].argmax(-1), output.past_key_values

    def ours():
        memory = model.listen(sounds)
        for token in PROMPT:
            logits = model.step([token] * batch, memory)
        for _ in range(NEW_TOKENS - 1):
            logits = model.step(logits.argmax(-1).tolist(), memory)

    times = [min(timed(work, device) for _ in range(2)) for work in (baseline, ours)]
    report(f"Whisper, {batch} windows of 30 s, {NEW_TOKENS} tokens each", *times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda", choices=["cuda", "cpu"])
    parser.add_argument("--small", action="store_true", help="a little of each, and Whisper tiny")
    arguments = parser.parse_args()
    if arguments.device == "cuda" and not torch.cuda.is_available():
        print("Skipped: there is no GPU.")
        return
    device, cores = choose_device(arguments.device), len(os.sched_getaffinity(0))
    print(torch.cuda.get_device_name() if device.type == "cuda" else "CPU", f"with {cores} cores")
    harness.header("Work", "Baseline", "featcache", "Ratio")
    with harness.scratch() as scratch:
        clip(scratch, device, 8 if arguments.small else 200 * cores, cores)
        gpu_forward.compare(scratch, device, arguments.small)
        whisper(scratch, device, *((TINY, 2) if arguments.small else (LARGE_V3, 48)))
        gpu_methods.measure(scratch, device, arguments.small)


if __name__ == "__main__":
    main()
