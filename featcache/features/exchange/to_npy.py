"""The export that is a folder of `.npy` files."""

import contextlib
import json
from collections import Counter
from pathlib import Path
from typing import IO

import numpy as np

from featcache.features.exchange.arrays import ArrayTree
from featcache.features.values import Array


class NpyTree(ArrayTree):
    """Texts are JSON lists, because NumPy would pickle or pad them."""

    def __init__(self, path: Path, about: str, compress: bool, stack: contextlib.ExitStack) -> None:
        super().__init__()
        self._path, self._stack = path, stack
        self._files: dict[str, IO[bytes]] = {}
        self._rows = Counter[str]()
        path.mkdir()
        (path / "featcache.json").write_text(about)

    def append(self, name: str, array: Array) -> None:
        is_text = array.dtype == object
        if name not in self._files:
            path = self._path / (name + (".json" if is_text else ".npy"))
            path.parent.mkdir(exist_ok=True)
            self._files[name] = self._stack.enter_context(path.open("wb"))
            if is_text:
                self._files[name].write(b"[")
                self._stack.callback(self._files[name].write, b"]\n")
        file, had_rows = self._files[name], self._rows[name]
        self._rows[name] += len(array)
        if is_text:
            comma = ", " if had_rows and len(array) else ""
            file.write((comma + json.dumps(array.tolist())[1:-1]).encode())
            return
        file.seek(0)  # NumPy pads a header so that the first axis can grow
        shape = (self._rows[name], *array.shape[1:])
        header = {"descr": array.dtype.str, "fortran_order": False, "shape": shape}
        np.lib.format.write_array_header_1_0(file, header)
        file.seek(0, 2)
        file.write(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
