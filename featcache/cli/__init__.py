"""The command line: it parses, calls and prints."""

import gc
import io
import logging
import os
import signal
import sys

from featcache.errors import FeatcacheError


def main() -> None:
    # torch makes a million lasting objects, which the usual threshold visits over and over.
    gc.set_threshold(100_000)
    from featcache.cli import output
    from featcache.cli.commands import app

    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    logging.getLogger("featcache").addHandler(logging.StreamHandler())
    os.environ.setdefault("HF_HUB_VERBOSITY", "error")
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # commit and stop, as for Ctrl-C
    try:
        app(prog_name="featcache")
    except FeatcacheError as error:
        output.print_error(str(error), as_json="--json" in sys.argv)
        sys.exit(error.exit_status)
    except Exception as error:
        if not output.print_users_frames(error):
            raise
        cause = f"Your feature raised {error!r}. Finished items are kept; mend it and run again."
        output.print_error(cause, as_json="--json" in sys.argv)
        sys.exit(1)
    finally:
        gc.freeze()  # or the interpreter spends half a second on them as it exits
