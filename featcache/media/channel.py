"""Messages between a decoder process and its parent, with arrays sent uncopied."""

import pickle
import socket
import struct
from typing import Any

import numpy as np

_LENGTH = struct.Struct("<Q")


def send(connection: socket.socket, message: Any) -> None:
    buffers: list[pickle.PickleBuffer] = []
    body = pickle.dumps(message, protocol=5, buffer_callback=buffers.append)
    views = [buffer.raw() for buffer in buffers]
    envelope = pickle.dumps((body, [view.nbytes for view in views]))
    connection.sendall(_LENGTH.pack(len(envelope)) + envelope)
    for view in views:
        connection.sendall(view)


def receive(connection: socket.socket) -> Any:
    """Raises EOFError if the other process has gone."""
    (length,) = _LENGTH.unpack(_read(connection, _LENGTH.size))
    body, sizes = pickle.loads(_read(connection, length))
    return pickle.loads(body, buffers=[_read(connection, size) for size in sizes])


def _read(connection: socket.socket, size: int) -> memoryview:
    whole = rest = np.empty(size, np.uint8).data
    while rest:
        count = connection.recv_into(rest)
        if not count:
            raise EOFError
        rest = rest[count:]
    return whole
