"""The program behind a local Prefect server. Its runs go into Prefect's usual database."""

import socket
import sys
import time

import uvicorn
from prefect.server.api.server import create_app

from featcache.children import exit_with_parent

_LEAVE_SECONDS = 25


def main() -> None:
    server = uvicorn.Server(
        uvicorn.Config(
            create_app(ephemeral=sys.argv[2] == "ephemeral", final=True),
            log_level="error",
            timeout_graceful_shutdown=2,
        )
    )

    def leave() -> None:
        """In good order: a database migration that is cut short cannot be run again."""
        server.should_exit = True
        time.sleep(_LEAVE_SECONDS)

    exit_with_parent(leave)
    server.run([socket.socket(fileno=int(sys.argv[1]))])


if __name__ == "__main__":
    main()
