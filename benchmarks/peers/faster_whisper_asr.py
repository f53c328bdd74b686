"""Transcribe a folder with faster-whisper (int8, greedy, VAD, language detected) to JSON."""

import json
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from faster_whisper import BatchedInferencePipeline, WhisperModel

folder, model_folder, mode, out = sys.argv[1:]
cores = len(os.sched_getaffinity(0))
workers = cores if mode.endswith("workers") else 1
model = WhisperModel(
    model_folder, "cpu", compute_type="int8", cpu_threads=cores // workers, num_workers=workers
)


def transcribe(path):
    engine = BatchedInferencePipeline(model) if mode.startswith("batched") else model
    segments, _ = engine.transcribe(str(path), beam_size=1, temperature=0, vad_filter=True)
    return path.name, "".join(segment.text for segment in segments).strip()


with ThreadPoolExecutor(workers) as pool:
    Path(out).write_text(json.dumps(dict(pool.map(transcribe, sorted(Path(folder).iterdir())))))
