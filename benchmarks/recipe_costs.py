"""What a recipe of several teachers costs beyond their inference: decoding, and memory."""

import json
import subprocess
import time

from benchmarks import true_size
from benchmarks.harness import FEATCACHE, copy_into, header, peak_bytes, row, scratch
from benchmarks.peers.documented import pictures, sound
from tests.making import save_clip_model
from tests.models.audio import save_ast
from tests.models.imagebind import save_imagebind


def featcache(command, source, store, *options):
    return [*FEATCACHE, command, source, "--store", store, "--json", *options]


def settings(**models):
    return [part for name, path in models.items() for part in ("--set", f"{name}.model={path}")]


def decoding(folder):
    """Small models stand in, because the decoders' CPU time does not depend on them."""
    models = settings(
        clip=save_clip_model(folder / "clip"),
        ast=save_ast(folder / "ast"),
        imagebind_video=save_imagebind(folder / "imagebind"),
        whisper="tiny",
    )
    spent = []
    for count in (7, 35):
        source = copy_into(folder / f"{count}", true_size.clips(count))
        command = featcache("extract", source, folder / f"store-{count}", "--recipe", "save")
        done = subprocess.run([*command, *models], capture_output=True, check=True)
        spent.append(json.loads(done.stdout)["seconds"]["decoding"])
    started = time.process_time()
    for path in true_size.clips(35)[7:]:
        pictures(path, 42), sound(path, 16000)
    ours, once = (1000 * s / 28 for s in (spent[1] - spent[0], time.process_time() - started))
    header("CPU time a clip", "The `save` recipe's decoders", "One pass of PyAV", "Ratio")
    row("42 frames, and sound", f"{ours:.0f} ms", f"{once:.0f} ms", f"{ours / once:.2f}")


def memory(folder):
    header("Stage", "Peak PSS", "Planned", "Ratio")
    for count, names in ((14, "clip,ast,clap,imagebind_audio"), (1, "imagebind_video")):
        source = copy_into(folder / names, true_size.clips(count))
        options = settings(**{name: true_size.model(name) for name in names.split(",")})
        arguments = (source, folder / f"{names}.store", "--features", names, *options)
        done = subprocess.run(featcache("plan", *arguments), capture_output=True, check=True)
        planned = max(json.loads(done.stdout)["stage_memory_bytes"])
        peak = peak_bytes(*featcache("extract", *arguments))
        row(names, f"{peak / 1e9:.2f} GB", f"{planned / 1e9:.2f} GB", f"{peak / planned:.2f}")


if __name__ == "__main__":
    with scratch() as root:
        decoding(root)
        memory(root)
