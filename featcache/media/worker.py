"""The program that a decoder process runs. It imports no torch."""

import socket
import sys
import time
import traceback

from featcache.children import exit_with_parent
from featcache.media import channel
from featcache.media.decode import decode
from featcache.media.process import Alive, Finished
from featcache.media.requests import PassingFault, Report, Request

_HEARTBEAT_SECONDS = 0.5


def _answer(connection: socket.socket, request: Request) -> None:
    started, last_sign = time.process_time(), time.monotonic()

    def on_progress() -> None:
        nonlocal last_sign
        if time.monotonic() - last_sign > _HEARTBEAT_SECONDS:
            last_sign = time.monotonic()
            channel.send(connection, Alive())

    result: Report | Exception
    try:
        for piece in decode(request, on_progress):
            if isinstance(piece, Report):
                result = piece
            else:
                channel.send(connection, piece)
    except PassingFault as fault:
        result = fault
    except MemoryError:
        result = PassingFault("out of memory while decoding")
    except Exception:
        result = RuntimeError(f"Bug while decoding {request.path}:\n{traceback.format_exc()}")
    channel.send(connection, Finished(result, time.process_time() - started))


def main() -> None:
    exit_with_parent()
    with socket.socket(fileno=int(sys.argv[1])) as connection:
        connection.setblocking(True)
        try:
            channel.send(connection, Alive())
            while True:
                _answer(connection, channel.receive(connection))
        except (EOFError, ConnectionError):
            pass


if __name__ == "__main__":
    main()
