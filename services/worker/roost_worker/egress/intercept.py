"""Ends a guest's HTTP at the wall, and makes each request anew.

A request goes to the host that was approved for its connection, whatever its own headers say.
"""

import asyncio
import logging
import socket
import ssl
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import ExitStack

from aiohttp import ClientError, ClientResponse, HttpVersion11, StreamReader, web
from multidict import CIMultiDict, CIMultiDictProxy
from yarl import URL

from roost_domain.errors import InvalidError, RoostError
from roost_platform.addresses import host_and_port
from roost_platform.problems import problem
from roost_worker.egress.outbound import MAX_HEADER_BYTES
from roost_worker.guests.stay import Stay

Handler = Callable[[web.BaseRequest], Awaitable[web.StreamResponse]]
_HOP_BY_HOP = {"connection", "expect", "keep-alive", "proxy-connection", "te", "trailer", "transfer-encoding"}
_quiet = logging.Logger("intercept", logging.CRITICAL)  # Or a guest could fill the worker's log with bad requests.


class _OneConnection(web.Server):
    ended: asyncio.Event

    def connection_lost(self, handler: web.RequestHandler, exc: BaseException | None = None) -> None:
        super().connection_lost(handler, exc)
        self.ended.set()


async def serve_http(sock: socket.socket, tls: ssl.SSLContext | None, handler: Handler, *, decompress: bool) -> None:
    """Until the guest closes the connection."""

    async def handle(request: web.BaseRequest) -> web.StreamResponse:
        try:
            if not request.raw_path.startswith("/") or request.method == "TRACE":  # TRACE would show the credential.
                raise InvalidError("the gateway passes on neither TRACE nor requests meant for a proxy")
            if request.version == HttpVersion11 and request.headers.get("Expect", "").lower() == "100-continue":
                await request.writer.write(b"HTTP/1.1 100 Continue\r\n\r\n")
                request.writer.output_size = 0
            return await handler(request)
        except RoostError as error:
            headers, body = problem(error)
            return web.Response(status=error.status, headers={**headers, "Roost-Error": error.code}, body=body)

    server = _OneConnection(
        handle,
        access_log=None,
        logger=_quiet,
        handler_cancellation=True,
        auto_decompress=decompress,
        max_line_size=MAX_HEADER_BYTES,
        max_field_size=MAX_HEADER_BYTES,
    )
    server.ended = asyncio.Event()
    transport, _ = await asyncio.get_running_loop().connect_accepted_socket(server, sock.dup(), ssl=tls)
    try:
        await server.ended.wait()
    finally:
        transport.abort()


class Forwarder:
    def __init__(self, stay: Stay, scheme: str, host: str, port: int, cut: Callable[[], object]) -> None:
        self._stay = stay
        self._origin = f"{scheme}://{host_and_port(host, port)}"
        self._cut = cut

    async def __call__(self, request: web.BaseRequest) -> web.StreamResponse:
        if request.headers.get("Upgrade", "").lower() == "websocket":
            raise InvalidError("a WebSocket cannot pass where the gateway replaces headers", code="upgrade_refused")
        url, headers = URL(self._origin + request.raw_path, encoded=True), _end_to_end(request.headers)
        body = self._chunks(request.content) if request.body_exists else None
        with ExitStack() as work:
            work.enter_context(self._stay.calling_out(self._cut))
            async with self._stay.outbound.request(request.method, url, headers, body, verbatim=True) as answer:
                if request.method == "GET" and answer.content_type == "text/event-stream":
                    work.close()  # A subscription has no end, so only its events are work.
                return await self._pass_back(request, answer)

    async def _pass_back(self, request: web.BaseRequest, answer: ClientResponse) -> web.StreamResponse:
        response = web.StreamResponse(status=answer.status, reason=answer.reason, headers=_end_to_end(answer.headers))
        try:
            await response.prepare(request)
            async for chunk in self._chunks(answer.content):
                with self._stay.rest.working():
                    await response.write(chunk)
        except (ClientError, OSError, RoostError):
            self._cut()  # An orderly end would pass for the whole answer.
            await asyncio.Future()
        return response

    async def _chunks(self, stream: StreamReader) -> AsyncIterator[bytes]:
        async for chunk in stream.iter_any():
            if not self._stay.lease.valid:
                raise ConnectionAbortedError("the worker has lost touch with Roost")
            yield chunk


def _end_to_end(headers: CIMultiDictProxy[str]) -> CIMultiDict[str]:
    named = {each.strip().lower() for each in headers.get("Connection", "").split(",")}
    return CIMultiDict((name, value) for name, value in headers.items() if name.lower() not in _HOP_BY_HOP | named)
