"""Descriptions and composed queries beside transformers' `generate`, one item at a time.

The model is a random Qwen3-VL of 0.4 B parameters, whose replies always reach the token limit.
Both sides get the same frames and prompts, and return the tokens and their last-layer states.
"""

import itertools
import sys
import time

import numpy as np
import torch
import transformers as hf

import featcache
from benchmarks.harness import WORK, copy_into, data, header, row, scratch
from featcache.backbones.checkpoints import Resolver
from featcache.backbones.compute import Compute
from featcache.features.store import Store
from featcache.media.decode import decode
from featcache.media.requests import Frame, Request
from featcache.teachers import TEACHERS
from featcache.teachers.base import Given
from featcache.teachers.covr_prompts import gallery_prompt, target_prompt, trace_prompt
from tests.models.qwen import processed, save_qwen

TEXT = {
    "hidden_size": 1024,
    "intermediate_size": 3072,
    "num_hidden_layers": 14,
    "num_attention_heads": 8,
    "num_key_value_heads": 4,
    "head_dim": 128,
    "vocab_size": 151936,
}
VISION = {
    "hidden_size": 512,
    "intermediate_size": 2048,
    "depth": 12,
    "num_heads": 8,
    "deepstack_visual_indexes": [2, 5, 8],
}
TOKENS, OURS = 128, 16
EDIT = "the same people, but outdoors at night, and the camera slowly moves away from them"
MODEL = WORK / "qwen-mid"


def make_model():
    if not (MODEL / "processor_config.json").exists():
        tokenizer = hf.Qwen2Tokenizer.from_pretrained("openai-community/gpt2")
        save_qwen(MODEL, TEXT, VISION, tokenizer=tokenizer, tied=True)


def ours(teacher, clips):
    """Seconds an item, from decoded frames."""
    with scratch() as folder:
        checkpoint = teacher.checkpoint(Resolver(Store.at(folder)))
    runner = teacher.load(checkpoint, Compute(torch.device("cpu")).fastest)
    started, batch = time.perf_counter(), []
    for frames in clips:
        splitter = runner.splitter()
        for piece in (Given(text=EDIT), *frames):
            splitter.feed(piece)
        batch += [unit.data for unit in splitter.finish()]
    assert all(output["states"].shape[0] == TOKENS + 1 for output in runner.encode(batch))
    return (time.perf_counter() - started) / len(clips)


def theirs(dtype, clips, query, max_pixels):
    """A hook takes the states, which is the cheapest way to them."""
    model = hf.AutoModelForImageTextToText.from_pretrained(MODEL, dtype=dtype)
    processor, states = hf.AutoProcessor.from_pretrained(MODEL), []
    norm = model.model.language_model.norm
    norm.register_forward_hook(lambda _, __, output: states.append(output[0, -1].float()))

    def ask(frames, prompt, tokens=TOKENS):
        pixels, times = np.stack([f.pixels for f in frames]), [f.time_seconds for f in frames]
        inputs = processed(processor, pixels, times, prompt, max_pixels)
        ids = model.generate(**inputs, do_sample=False, max_new_tokens=tokens)
        assert ids.shape[1] == inputs["input_ids"].shape[1] + tokens
        return processor.decode(ids[0, -tokens:])

    ask(clips[0][:2], "Warm up.", 2)
    started = time.perf_counter()
    for frames in clips:
        if query:
            trace = ask(frames, trace_prompt("reasoning", "slots", EDIT))
            ask(frames, target_prompt("reasoning", EDIT, trace))
        else:
            ask(frames, gallery_prompt("reasoning"))
    return (time.perf_counter() - started) / len(clips)


def whole_run(files):
    """With hashing, loading, decoding, the float32 audit of every item, and writing."""
    settings = {"qwen_caption": {"model": str(MODEL), "max_new_tokens": TOKENS}}
    with scratch() as folder:
        clips, started = copy_into(folder / "clips", files), time.perf_counter()
        featcache.extract(
            clips, folder / "store", "qwen_caption", settings=settings, progress=False
        )
        return (time.perf_counter() - started) / len(files)


@torch.inference_mode()
def main(parts):
    hf.logging.disable_progress_bar()
    make_model()
    files = sorted(data("msrvtt-1ka").glob("*.mp4"))[:OURS]
    header(
        "Seconds an item", "featcache", "generate, bfloat16", "Ratio", "generate, float32", "Ratio"
    )
    for name, query in itertools.compress(
        [("qwen_caption", False), ("covr_query", True)], ["caption" in parts, "query" in parts]
    ):
        settings = {"model": str(MODEL), "max_new_tokens": TOKENS}
        settings |= {"max_trace_tokens": TOKENS} if query else {}
        teacher = TEACHERS[name](TEACHERS[name].settings_type(**settings))
        clips = [
            [p for p in decode(Request(str(file), (teacher.frames,))) if isinstance(p, Frame)]
            for file in files
        ]
        mean = np.mean([len(frames) for frames in clips])
        typical = sorted(clips, key=lambda frames: abs(len(frames) - mean))[: 1 if query else 2]
        seconds, cells = ours(teacher, clips), []
        for dtype in [torch.bfloat16] if query else [torch.bfloat16, torch.float32]:
            peer = theirs(dtype, typical, query, teacher.settings.max_pixels)
            cells += [f"{peer:.2f}", f"{peer / seconds:.1f}x"]
        row(f"{name}, {mean:.1f} frames (theirs {len(typical[0])})", f"{seconds:.2f}", *cells)
    if "run" in parts:
        row(f"a first `extract` of {OURS} clips", f"{whole_run(files):.2f}", *[""] * 4)


if __name__ == "__main__":
    main(sys.argv[1:] or ["caption", "query", "run"])
