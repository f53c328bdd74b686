"""The program of each of several training processes."""

import sys
from pathlib import Path

from featcache.children import exit_with_parent
from featcache.errors import FeatcacheError
from featcache.features.durable import publish
from featcache.features.store import Store
from featcache.methods.runs import Run
from featcache.train.loop import Trainer
from featcache.train.processes import joined


def main(message: str, out: str, store: str, device: str, progress: str) -> None:
    exit_with_parent()
    with joined(device) as group:
        try:
            Trainer(Run.at(out), Store.existing(store), group, bool(progress)).finish()
        except FeatcacheError as error:
            publish(Path(message), str(error).encode())
            sys.exit(1)


if __name__ == "__main__":
    main(*sys.argv[1:])
