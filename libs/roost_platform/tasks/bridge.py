"""Makes a TLS connection look like a Unix socket.

A tunnel tells an orderly end, which closes one half, from a cut, which closes both. asyncio's TLS cannot close a half.
So the bytes travel in frames, and an empty frame is the orderly end.
"""

import asyncio
import socket
from contextlib import suppress

from roost_platform import frames
from roost_platform.background import cancel
from roost_platform.sockets import is_hung_up, reset

_READ_BYTES = 256 * 1024
_LOOK_SECONDS = 1
_FLUSH_SECONDS = 5
_bridges: set[asyncio.Task[None]] = set()  # The loop holds tasks only weakly.


def bridged(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> socket.socket:
    """The connection lasts until either end closes."""
    theirs, ours = socket.socketpair(type=socket.SOCK_STREAM | socket.SOCK_NONBLOCK)
    task = asyncio.create_task(_carry(ours, reader, writer))
    _bridges.add(task)
    task.add_done_callback(_bridges.discard)
    return theirs


async def _carry(plain: socket.socket, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    sending, receiving = asyncio.create_task(_send(plain, writer)), asyncio.create_task(_receive(reader, plain))

    async def has_one_ended() -> bool:
        done, _ = await asyncio.wait((sending, receiving), timeout=_LOOK_SECONDS, return_when="FIRST_COMPLETED")
        return bool(done)

    with plain:
        try:
            # While bytes are backed up, no read tells of an end.
            while not await has_one_ended():
                if is_hung_up(plain) or writer.is_closing() or is_hung_up(writer.get_extra_info("socket")):
                    await has_one_ended()
                    break
        finally:
            await cancel(sending, receiving)
    try:
        writer.close()
        async with asyncio.timeout(_FLUSH_SECONDS):
            await writer.wait_closed()
    except OSError:  # Also TimeoutError.
        reset(writer)


async def _send(plain: socket.socket, writer: asyncio.StreamWriter) -> None:
    """Returns once this side has closed wholly."""
    loop = asyncio.get_running_loop()
    with suppress(OSError):
        while (data := await loop.sock_recv(plain, _READ_BYTES)) and not writer.is_closing():
            writer.write(frames.frame(frames.Kind.STDIN, data))
            await writer.drain()
        if not (writer.is_closing() or is_hung_up(plain)):
            writer.write(frames.frame(frames.Kind.STDIN, b""))
            while not is_hung_up(plain):
                await asyncio.sleep(_LOOK_SECONDS)


async def _receive(reader: asyncio.StreamReader, plain: socket.socket) -> None:
    """Returns once the other side has."""
    loop = asyncio.get_running_loop()
    with suppress(OSError):
        while True:
            data = (await frames.read_frame(reader, _READ_BYTES))[1]
            with suppress(ConnectionError):  # This side has closed, and what it wrote is still being sent.
                if data:
                    await loop.sock_sendall(plain, data)
                else:
                    plain.shutdown(socket.SHUT_WR)
