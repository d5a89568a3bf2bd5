"""Joins an SDK worker's WebSocket to a workflows service. The frames pass unread."""

import secrets
import ssl
from contextlib import suppress

from aiohttp import WSMsgType, web

from roost_domain.errors import UnavailableError
from roost_domain.workflows.protocol import MAX_FRAME_BYTES
from roost_platform import frames
from roost_platform.concurrency import first_of
from roost_platform.tasks.tunnel import Tunnel, open_tunnel
from roost_platform.workflows.presence import Admission, Presence


async def reach_service(presence: Presence, key: bytes, admission: Admission, tls: ssl.SSLContext | None) -> Tunnel:
    """The one with the fewest workers that answers."""
    for station in sorted(presence.stations.values(), key=lambda each: (len(each.workers), secrets.randbits(16))):
        with suppress(OSError):
            return await open_tunnel(station.address, key, admission, tls)
    raise UnavailableError("no workflows service is running; start one, or see its log", code="no_workflows_service")


async def relay(socket: web.WebSocketResponse, tunnel: Tunnel) -> None:
    async def upward() -> None:
        async for message in socket:
            if message.type in (WSMsgType.BINARY, WSMsgType.TEXT) and message.data:
                data = message.data if message.type == WSMsgType.BINARY else message.data.encode()
                tunnel.writer.write(frames.frame(frames.Kind.CONTROL, data))
                await tunnel.writer.drain()

    async def downward() -> None:
        while True:
            await socket.send_bytes((await frames.read_frame(tunnel.reader, MAX_FRAME_BYTES))[1])

    with suppress(ConnectionError):
        await first_of(upward(), downward())


def hang_up(tunnel: Tunnel, *, worker_left: bool) -> None:
    """If it is only the api that goes, the worker keeps its whole lease."""
    if worker_left and not tunnel.writer.is_closing():
        tunnel.writer.write(frames.frame(frames.Kind.CONTROL, b""))
    tunnel.writer.close()
