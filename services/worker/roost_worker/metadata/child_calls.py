"""Passes one HTTP request from a parent to its child, through a tunnel. Both are hostile."""

import asyncio
from contextlib import suppress

import h11
from aiohttp import web

from roost_domain.errors import InvalidError, UnreachableError
from roost_platform.background import cancel
from roost_platform.tasks.tunnel import Tunnel

_READ_BYTES = 64 * 1024
_NOT_PASSED = {b"connection", b"keep-alive", b"upgrade", b"te", b"expect", b"roost-call"}


async def relay(request: web.BaseRequest, path: str, tunnel: Tunnel) -> web.StreamResponse:
    """Closes the tunnel."""
    http = h11.Connection(h11.CLIENT)
    try:
        headers = [(name, value) for name, value in request.raw_headers if name.lower() not in _NOT_PASSED]
        head = h11.Request(method=request.method, target=path, headers=[*headers, (b"Connection", b"close")])
        tunnel.writer.write(http.send(head))
        sending = asyncio.create_task(_send_body(request, http, tunnel))
        try:
            return await _pass_response(request, http, tunnel)
        finally:
            await cancel(sending)
    except (h11.LocalProtocolError, UnicodeError) as error:
        raise InvalidError(f"the request cannot be passed on: {error}") from None
    finally:
        tunnel.close()


async def _send_body(request: web.BaseRequest, http: h11.Connection, tunnel: Tunnel) -> None:
    with suppress(OSError, h11.LocalProtocolError):  # The child may answer without reading it all.
        async for data in request.content.iter_any():
            tunnel.writer.write(http.send(h11.Data(data=data)))
            await tunnel.writer.drain()
        tunnel.writer.write(http.send(h11.EndOfMessage()))


async def _pass_response(request: web.BaseRequest, http: h11.Connection, tunnel: Tunnel) -> web.StreamResponse:
    response = web.StreamResponse()
    try:
        while not isinstance(event := http.next_event(), h11.EndOfMessage):
            if event is h11.NEED_DATA:
                data = await tunnel.reader.read(_READ_BYTES)
                if not data and tunnel.was_cut():
                    raise ConnectionResetError
                http.receive_data(data)
            elif isinstance(event, h11.Response):
                response.set_status(event.status_code)
                for name, value in event.headers:
                    if name not in _NOT_PASSED and name != b"transfer-encoding":
                        response.headers.add(name.decode(), value.decode("latin-1"))
                response.force_close()
                await response.prepare(request)
            elif isinstance(event, h11.Data):
                await response.write(event.data)
            elif not isinstance(event, h11.InformationalResponse):
                raise ConnectionResetError
    except (OSError, h11.RemoteProtocolError):
        if not response.prepared:
            raise UnreachableError("the child gave no valid answer") from None
        if request.transport:  # So that a part cannot pass for the whole.
            request.transport.abort()
    return response
