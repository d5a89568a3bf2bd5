"""Ending connections, and noticing that they have ended."""

import asyncio
import select
import socket
import struct
from contextlib import suppress

_NO_LINGERING = struct.pack("ii", 1, 0)


def keep_alive(sock: socket.socket, idle: int = 10, interval: int = 5, probes: int = 4) -> socket.socket:
    """A machine that vanishes closes nothing, and its request would wait, or keep its actor awake, for ever."""
    sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for option, value in ((socket.TCP_KEEPIDLE, idle), (socket.TCP_KEEPINTVL, interval), (socket.TCP_KEEPCNT, probes)):
        sock.setsockopt(socket.IPPROTO_TCP, option, value)
    return sock


def is_hung_up(sock: socket.socket, how: int = select.POLLHUP) -> bool:
    """Whatever is left unread. With POLLRDHUP, the end of the other side's sending half counts too."""
    poll = select.poll()
    poll.register(sock, how)
    return bool(poll.poll(0))


def reset_on_close(sock: socket.socket | None) -> None:
    """So that the other end cannot take a cut for the end of the data."""
    if sock is not None:
        with suppress(OSError, ValueError):  # It has closed already.
            sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, _NO_LINGERING)


def reset(writer: asyncio.StreamWriter) -> None:
    with suppress(RuntimeError, AttributeError):  # A transport that has closed has no socket to give.
        reset_on_close(writer.get_extra_info("socket"))
    writer.transport.abort()
