"""ESC-50 (Piczak, 2015) and UrbanSound8K (Salamon et al., 2014), for zero-shot classification."""

from collections.abc import Iterator

from featcache.datasets.benchmarks.annotations import Annotations
from featcache.datasets.benchmarks.benchmark import Benchmark
from featcache.datasets.benchmarks.clip_files import stem
from featcache.datasets.benchmarks.entries import Clip


def _benchmark(
    table: str, name_column: str, class_column: str, folder: str, size: int
) -> Benchmark:
    def read(annotations: Annotations) -> Iterator[Clip]:
        if file := annotations.find(table):
            for name, label, fold in file.rows(name_column, class_column, "fold"):
                path = f"{folder.format(fold=fold)}/{name}"
                yield Clip(stem(name), path, "test", label=label.replace("_", " "))

    prompt = "This is the sound of {label}."
    return Benchmark(read, table, clips={"test": size}, is_audio=True, class_prompt=prompt)


ESC50 = _benchmark("esc50.csv", "filename", "category", "audio", 2000)
# The files are already cut, so the table's `start` and `end` do not apply to them.
URBANSOUND8K = _benchmark("UrbanSound8K.csv", "slice_file_name", "class", "audio/fold{fold}", 8732)
