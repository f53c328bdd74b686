"""Child processes that never outlive their parent, even if it is killed."""

import os
import subprocess
import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import IO


def start_child(
    module: str,
    *arguments: str,
    keep: Sequence[int] = (),
    environment: Mapping[str, str] = {},
    output: IO[bytes] | None = None,
    heavy: bool = False,
) -> subprocess.Popen[bytes]:
    """Run `module`, which must call `exit_with_parent`. It inherits the descriptors in `keep`.
    Only a `heavy` one, which may run models, gets a pool of BLAS threads."""
    # The child imports what we import, and nothing from a working folder that we would not.
    search_path = os.pathsep.join(os.path.abspath(entry) for entry in sys.path)
    threads = {} if heavy else {"OPENBLAS_NUM_THREADS": "1"}
    return subprocess.Popen(
        [sys.executable, "-P", "-m", module, *arguments],
        stdin=subprocess.PIPE,
        stdout=output or subprocess.DEVNULL,
        stderr=output,
        pass_fds=keep,
        env={**os.environ, "PYTHONPATH": search_path, **threads, **environment},
        process_group=0,  # Ctrl-C is for the parent to handle
    )


def stop_child(child: subprocess.Popen[bytes]) -> int:
    """Its exit status, which is its own if it had already died."""
    child.kill()
    status = child.wait()
    if child.stdin:
        child.stdin.close()
    return status


def exit_with_parent(leave: Callable[[], None] = lambda: None) -> None:
    """Call `leave` and exit when standard input closes, as it does however the parent ends."""

    def wait() -> None:
        os.read(0, 1)
        leave()
        os._exit(0)

    threading.Thread(target=wait, daemon=True).start()
