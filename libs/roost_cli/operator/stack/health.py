"""Asking a process whether it is ready, in its own protocol and without credentials."""

import socket
import struct
from dataclasses import dataclass
from typing import Literal

from roost_cli.operator.config import POSTGRES_USER

_TIMEOUT_SECONDS = 2
_POSTGRES_STARTUP = struct.pack("!HH", 3, 0) + f"user\0{POSTGRES_USER}\0\0".encode()

# What to send, and how the answer of a ready process starts.
_EXCHANGES = {
    "http": (b"GET /readyz HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n", b"HTTP/1.1 200"),
    "nats": (b"", b"INFO"),
    # Postgres asks for a password only once it accepts connections.
    "postgres": (struct.pack("!I", 4 + len(_POSTGRES_STARTUP)) + _POSTGRES_STARTUP, b"R"),
}


@dataclass(frozen=True)
class Probe:
    protocol: Literal["http", "nats", "postgres"]
    host: str
    port: int

    def passes(self) -> bool:
        question, answer = _EXCHANGES[self.protocol]
        try:
            with socket.create_connection((self.host, self.port), _TIMEOUT_SECONDS) as connection:
                connection.sendall(question)
                with connection.makefile("rb") as stream:
                    return stream.read(len(answer)) == answer
        except OSError:
            return False
