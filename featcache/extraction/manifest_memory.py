"""Not reading an unchanged manifest again: the store's table already holds its items."""

import contextlib
import json
from dataclasses import dataclass
from pathlib import Path

from featcache import datasets
from featcache.datasets.locate import names_digest
from featcache.features.catalog import DatasetHistory
from featcache.features.durable import publish
from featcache.features.fingerprints import digest_file, digest_json


@dataclass(frozen=True)
class ManifestMemory:
    history: DatasetHistory
    media: Path
    stamp: str  # of the manifest, the options and the code that reads it

    @classmethod
    def of(
        cls, history: DatasetHistory, manifest: Path, media: Path, class_prompt: str | None
    ) -> "ManifestMemory":
        files = [manifest, *sorted(Path(datasets.__file__).parent.glob("*.py"))]
        stamp = [str(manifest), str(media), class_prompt, *(digest_file(f).hex() for f in files)]
        return cls(history, media, digest_json(stamp))

    @property
    def _file(self) -> Path:
        return self.history.store.root / "hashes" / f"{digest_json(self.history.name)}.json"

    def recall(self) -> str | None:
        """The kept `names`, if reading the manifest would give the present table's items."""
        with contextlib.suppress(OSError, ValueError):
            stamp, table, names = json.loads(self._file.read_bytes())
            current = self.history.current
            same = current and (stamp, table) == (self.stamp, current.table)
            if same and (not names or names == names_digest(self.media)):
                return str(names)
        return None

    def keep(self, table: str, names: str) -> None:
        """`names` is as `Dataset.depends_on`."""
        data = json.dumps([self.stamp, table, names]).encode()
        if not self._file.exists() or self._file.read_bytes() != data:
            publish(self._file, data)
