"""What asyncio lacks for bare sockets."""

import asyncio
import socket

READ_BYTES = 256 * 1024


async def until_readable(sock: socket.socket) -> None:
    loop, readable = asyncio.get_running_loop(), asyncio.Event()
    loop.add_reader(sock.fileno(), readable.set)
    try:
        await readable.wait()
    finally:
        loop.remove_reader(sock.fileno())


async def peek(sock: socket.socket) -> bytes:
    """Wait for bytes, and leave them to be read. Empty at the end."""
    await until_readable(sock)
    return sock.recv(16384, socket.MSG_PEEK)
