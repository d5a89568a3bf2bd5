"""Passes a request on to a Relay node, whether its answer is a document, a stream or a link."""

import ssl
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager, suppress
from typing import TypeVar

import aiohttp
from aiohttp import web
from pydantic import BaseModel
from yarl import URL

from roost_domain.errors import InvalidError, UnavailableError, error_for
from roost_domain.relay.fragments import MTU
from roost_platform import telemetry
from roost_platform.concurrency import first_of
from roost_platform.http.inputs import whole_body

PATHS = (
    *("/v1/node", "/v1/nodes", "/v1/members", "/v1/digest", "/v1/capabilities", "/v1/intents", "/v1/modules"),
    *("/v1/contracts", "/v1/sessions", "/v1/envelopes", "/v1/link", "/v1/drops", "/v1/resources"),
)
MAX_BODY_BYTES = 4 * 2**20
_ANSWER_HEADERS = ("Content-Type", "Location", "Retry-After", "Allow", "WWW-Authenticate", "X-Content-Type-Options")
_Socket = web.WebSocketResponse | aiohttp.ClientWebSocketResponse
M = TypeVar("M", bound=BaseModel)
OnPacket = Callable[[], Awaitable[None]]


async def _always() -> None:
    pass


class Forwarder:
    def __init__(self, node: str, session: aiohttp.ClientSession) -> None:
        self._node = node.rstrip("/")
        self._session = session

    async def forward(
        self, request: web.BaseRequest, path: str, token: str, on_packet: OnPacket = _always
    ) -> web.StreamResponse:
        """`path` is raw, with its query. `on_packet` comes before a request goes on, and before each packet of a link,
        either way. It may raise UnavailableError, which refuses the request or ends the link."""
        url = URL(self._node + path, encoded=True)
        headers = {name: value for name, value in request.headers.items() if name.lower().startswith("x-")}
        headers |= _own_headers(token)
        socket = web.WebSocketResponse(compress=False, max_msg_size=4 * MTU)
        try:
            if url.raw_path == "/v1/link" and socket.can_prepare(request):
                async with self._session.ws_connect(url, headers=headers) as upstream:
                    await socket.prepare(request)
                    await first_of(_pass(socket, upstream, on_packet), _pass(upstream, socket, on_packet))
                return socket
            body = await whole_body(request, MAX_BODY_BYTES)
            await on_packet()
            async with self._session.request(
                request.method, url, headers=headers, data=body or None, allow_redirects=False
            ) as answer:
                return await _repeat(request, answer)
        except (aiohttp.ClientError, TimeoutError):
            raise _no_node() from None
        except ValueError:
            raise InvalidError("a header is not plain text; send only ASCII") from None

    async def get(self, path: str, query: Mapping[str, str], token: str, model: type[M]) -> M:
        """The node's refusal is raised here."""
        try:
            async with self._session.get(self._node + path, params=query, headers=_own_headers(token)) as answer:
                if answer.status == 200:
                    return model.model_validate_json(await answer.read())
                problem = await answer.json(content_type="application/problem+json")
        except aiohttp.ClientError:
            raise _no_node() from None
        raise error_for(answer.status, problem["code"], problem["detail"])


def _own_headers(token: str) -> dict[str, str]:
    return {"Authorization": f"Bearer {token}", "traceparent": telemetry.traceparent()}


def _no_node() -> UnavailableError:
    return UnavailableError("the Relay node does not answer; check that `contracts` runs", code="no_node")


async def _repeat(request: web.BaseRequest, answer: aiohttp.ClientResponse) -> web.StreamResponse:
    headers = {name: answer.headers[name] for name in _ANSWER_HEADERS if name in answer.headers}
    if answer.content_length is not None or answer.status == 204:
        return web.Response(status=answer.status, headers=headers, body=await answer.read() or None)
    response = web.StreamResponse(status=answer.status, headers=headers)
    await response.prepare(request)
    try:
        async for piece in answer.content.iter_any():
            await response.write(piece)
    except aiohttp.ClientError:
        if request.transport:  # So that the client does not take a part for the whole.
            request.transport.abort()
    return response


async def _pass(source: _Socket, sink: _Socket, on_packet: OnPacket) -> None:
    with suppress(ConnectionError, UnavailableError):
        while (message := await source.receive()).type is aiohttp.WSMsgType.BINARY:
            await on_packet()
            await sink.send_bytes(message.data)
        if message.type is aiohttp.WSMsgType.CLOSE:
            await sink.close(code=message.data or aiohttp.WSCloseCode.OK, message=(message.extra or "").encode())


@asynccontextmanager
async def forwarding_to(node: str, tls: ssl.SSLContext | None = None) -> AsyncIterator[Forwarder]:
    async with aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0, ssl=tls or True),
        cookie_jar=aiohttp.DummyCookieJar(),
        timeout=aiohttp.ClientTimeout(total=None, sock_connect=10),
    ) as session:
        yield Forwarder(node, session)
