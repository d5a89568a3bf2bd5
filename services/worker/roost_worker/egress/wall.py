"""Takes every connection that one guest makes, and decides what becomes of it.

The address that the guest dialled only says which name it meant. A connection is relayed untouched, unless it is
HTTPS to a host with `replaceHeaders`, or HTTP to the task's Model or to another task. One that is refused is reset.
"""

import asyncio
import re
import socket
import time
from collections.abc import Awaitable, Callable, Mapping
from contextlib import ExitStack
from ipaddress import IPv4Address
from typing import Any

from aiohttp import web

from roost_domain.config.checks import TASK_DOMAIN
from roost_domain.egress.book import MADE_UP
from roost_domain.egress.pace import is_tls
from roost_domain.errors import RoostError
from roost_domain.token_bucket import TokenBucket
from roost_platform.background import Background, cancel
from roost_platform.sockets import reset_on_close
from roost_worker.egress import trust
from roost_worker.egress.intercept import Forwarder, serve_http
from roost_worker.egress.names import Names
from roost_worker.egress.peers import MAIN_PORTS
from roost_worker.egress.relay import Relay
from roost_worker.egress.sockets import peek
from roost_worker.guests.stay import Attendant, Stay
from roost_worker.models.calls import ModelCalls
from roost_worker.sandbox.network import DNS_PORT, EGRESS_PORT, WALL_IP, original_destination

MAX_CONNECTIONS = 512
_CONNECTIONS_PER_SECOND = 500
_FIRST_WORD_SECONDS = 0.5
_HTTP_1 = re.compile(rb"[A-Z]+ /[^\r\n]* HTTP/1\.[01]\r\n")
_WEBSOCKET = re.compile(rb"\r\nupgrade: *websocket", re.IGNORECASE)


class Wall(Attendant):
    def __init__(self, stay: Stay) -> None:
        self._stay = stay
        self._outbound = stay.outbound
        self._names = Names(stay)
        self._rate = TokenBucket(_CONNECTIONS_PER_SECOND, MAX_CONNECTIONS)
        self._connections = Background()
        self._open: dict[Callable[[], object], tuple[str, int, tuple[bool, bool]]] = {}
        """By what cuts it: where each connection leads, and how it was treated."""
        stay.tenure.on_rebind.append(self._review)

    def env(self) -> Mapping[str, str]:
        return trust.ENV

    def files(self) -> list[dict[str, Any]]:
        resolver = {"path": "/etc/resolv.conf", "content": f"nameserver {WALL_IP}\n"}
        return [resolver, *self._outbound.trust.files(self._stay.state)]

    async def run(self) -> None:
        network, loops = self._stay.sandbox.network, Background()
        with network.listen(EGRESS_PORT, MAX_CONNECTIONS) as streams, network.receive(DNS_PORT) as datagrams:
            try:
                await self._stay.gate.wait_for_start()
                loops.spawn(self._names.serve_datagrams(datagrams))
                await self._accept(streams)
            finally:
                await asyncio.gather(loops.close(), self._connections.close())

    async def settle(self) -> None:
        await self._outbound.denials.settle()

    async def _accept(self, listener: socket.socket) -> None:
        while True:
            try:
                guest, _ = await asyncio.get_running_loop().sock_accept(listener)
            except OSError:  # Out of descriptors, for now.
                await asyncio.sleep(0.1)
                continue
            self._connections.spawn(self._take(guest))
            await asyncio.sleep(self._rate.take(time.monotonic()))

    async def _take(self, guest: socket.socket) -> None:
        with guest:
            try:
                guest.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                await self._route(guest, *original_destination(guest))
            except BaseException as error:
                reset_on_close(guest)
                if not isinstance(error, RoostError | OSError):
                    raise

    async def _route(self, guest: socket.socket, address: str, port: int) -> None:
        host = self._names.book.name_at(address) or address
        if len(self._connections) > MAX_CONNECTIONS:
            raise self._outbound.deny(host, port, f"the task has {MAX_CONNECTIONS} connections open")
        if port == DNS_PORT:
            return await self._names.serve_stream(guest)
        if host == WALL_IP or (host == address and IPv4Address(address) in MADE_UP):
            raise self._outbound.deny(host, port, "no name has this address; look the name up again")
        self._outbound.check(host, port)
        task = asyncio.current_task()
        assert task is not None
        self._open[task.cancel] = host, port, self._treatment(host, port)
        try:
            await self._carry(guest, host, port, task.cancel)
        finally:
            del self._open[task.cancel]

    def _treatment(self, host: str, port: int) -> tuple[bool, bool]:
        """Whether it is the Model's address, and whether it gets credentials."""
        return self._stay.attendant(ModelCalls).intercepts(host, port), bool(self._outbound.policy.headers(host, port))

    def _review(self) -> None:
        policy = self._outbound.policy
        for cut, (host, port, treatment) in self._open.items():
            if not policy.allows(host, port):
                self._outbound.deny(host, port, policy.why_not)
                cut()
            elif treatment != self._treatment(host, port):
                cut()

    async def _carry(self, guest: socket.socket, host: str, port: int, cut: Callable[[], object]) -> None:
        (is_model, has_credentials), is_task = self._treatment(host, port), host.endswith(TASK_DOMAIN)
        with ExitStack() as exits:

            async def connect() -> socket.socket:
                with self._stay.calling_out(cut):
                    return exits.enter_context(await self._outbound.connect(host, port))

            opening, upstream = b"", None
            if is_model or has_credentials or is_task:
                is_web = is_model or port in (443, *MAIN_PORTS)
                opening, upstream = (await peek(guest), None) if is_web else await _first_words(guest, connect)
            is_request = _HTTP_1.match(opening) and not _WEBSOCKET.search(opening)
            if is_model or (has_credentials if is_tls(opening) else is_task and is_request):
                exits.close()
                return await self._intercept(guest, host, port, cut, over_tls=is_tls(opening), is_model=is_model)
            upstream = upstream or await connect()
            try:
                await Relay(self._stay, cut).run(guest, upstream)
            except BaseException:
                reset_on_close(upstream)
                raise

    async def _intercept(
        self, guest: socket.socket, host: str, port: int, cut: Callable[[], object], *, over_tls: bool, is_model: bool
    ) -> None:
        async def call_model(request: web.BaseRequest) -> web.StreamResponse:
            self._outbound.check(host, port)
            return await self._stay.attendant(ModelCalls).direct(request)

        forward = Forwarder(self._stay, "https" if over_tls else "http", host, port, cut)
        tls = self._outbound.trust.serving(host) if over_tls else None
        await serve_http(guest, tls, call_model if is_model else forward, decompress=is_model)


async def _first_words(
    guest: socket.socket, connect: Callable[[], Awaitable[socket.socket]]
) -> tuple[bytes, socket.socket | None]:
    """How the guest begins. If it keeps silent, the host is dialled, since that may speak first, as in SSH or mail."""
    waits, upstream = [speaking := asyncio.create_task(peek(guest))], None
    try:
        if not (await asyncio.wait(waits, timeout=_FIRST_WORD_SECONDS))[0]:
            waits.append(asyncio.create_task(peek(upstream := await connect())))
            await asyncio.wait(waits, return_when=asyncio.FIRST_COMPLETED)
        return speaking.result() if speaking.done() else b"", upstream
    finally:
        await cancel(*waits)
