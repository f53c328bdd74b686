"""`translate` on MSR-VTT's captions, against one text at a time.

featcache is timed over a whole `extract` into a new store, loading its model included. The baseline
is timed on an even sample of the same captions, with its model loaded. Neither pays for imports.
"""

import argparse
import csv
import json
import time
from collections.abc import Callable
from typing import Any

import openai
import torch
import transformers

import featcache
from benchmarks import harness
from tests.chat_server import ChatServer

SEQ2SEQ, CHAT = "google-t5/t5-small", "HuggingFaceTB/SmolLM2-135M-Instruct"
PROMPT = "Translate this caption of a video into French. Reply with the translation alone."
MAX_TOKENS, DELAY_SECONDS = 64, 0.2

Translate = Callable[[str], str]


def ours(captions: list[str], **settings: Any) -> tuple[float, list[str | None]]:
    settings = {"languages": "fr", "prompt": PROMPT, "max_tokens": MAX_TOKENS} | settings
    with harness.scratch() as folder:
        rows = (json.dumps({"id": n, "caption": text}) for n, text in enumerate(captions))
        (manifest := folder / "captions.jsonl").write_text("\n".join(rows))
        started = time.perf_counter()
        featcache.extract(
            manifest, folder / "s", "translate", settings={"translate": settings}, progress=False
        )
        seconds, data = time.perf_counter() - started, featcache.open(folder / "s")
        french = data["translate.fr"]
        return seconds, [french[item][0] if item in french else None for item in data.ids]


def library(name: str) -> Translate:
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    auto = transformers.AutoModelForCausalLM if name == CHAT else transformers.AutoModelForSeq2SeqLM
    model = auto.from_pretrained(name, dtype=torch.float32)

    def translate(caption: str) -> str:
        if name == CHAT:
            chat = [{"role": "user", "content": f"{PROMPT}\n\n{caption}"}]
            inputs = tokenizer.apply_chat_template(
                chat, add_generation_prompt=True, return_tensors="pt"
            )
        else:
            inputs = tokenizer(f"translate English to French: {caption}", return_tensors="pt")
        tokens = model.generate(**inputs, do_sample=False, max_new_tokens=MAX_TOKENS)[0]
        reply = tokens[inputs["input_ids"].shape[1] if name == CHAT else 0 :]
        return tokenizer.decode(reply, skip_special_tokens=True)

    return translate


def client(url: str) -> Translate:
    create = openai.OpenAI(base_url=url, api_key="none").chat.completions.create

    def translate(caption: str) -> str:
        chat = [{"role": "system", "content": PROMPT}, {"role": "user", "content": caption}]
        return create(model="any", messages=chat).choices[0].message.content

    return translate


def compare(
    label: str, captions: list[str], step: int, baseline: Translate, **settings: Any
) -> None:
    ours(captions[:1], **settings)
    baseline(captions[0])
    seconds, texts = ours(captions, **settings)
    started = time.perf_counter()
    expected = [baseline(caption).strip().strip('"') for caption in captions[::step]]
    theirs, rate = len(expected) / (time.perf_counter() - started), len(captions) / seconds
    pairs = [(a.strip('"'), b) for a, b in zip(texts[::step], expected, strict=True) if a]
    same = f"{sum(a == b for a, b in pairs)} of {len(pairs)}"
    harness.row(label, len(captions), f"{rate:.1f}", f"{theirs:.1f}", f"{rate / theirs:.1f}x", same)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=["seq2seq", "chat", "endpoint"])
    only = parser.parse_args().only
    with harness.data("msrvtt-1ka/captions-all20.csv").open() as file:
        captions = list(dict.fromkeys(row["caption"] for row in csv.DictReader(file)))
    harness.header("Source", "Captions", "featcache, a second", "Baseline", "Ratio", "Same text")
    if only in (None, "seq2seq"):
        compare(SEQ2SEQ, captions[::4][:1000], 14, library(SEQ2SEQ), model=SEQ2SEQ)
    if only in (None, "chat"):
        compare(CHAT, captions[::32][:128], 32, library(CHAT), model=CHAT)
    if only in (None, "endpoint"):
        with ChatServer(delay_seconds=DELAY_SECONDS) as server:
            label = f"A stand-in on loopback, with a fixed delay of {DELAY_SECONDS} s"
            compare(label, captions[:500], 50, client(server.url), endpoint=server.url)


if __name__ == "__main__":
    main()
