"""What the router's listeners have in common."""

import asyncio
import ssl
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, Generic, Protocol, Self, TypeVar

from roost_domain.errors import TimedOutError, UnavailableError
from roost_platform.background import Background
from roost_platform.sockets import keep_alive
from roost_platform.tasks.tunnel import Tunnel
from roost_router.access import Call
from roost_router.settings import RouterSettings

OpenTunnel = Callable[[Call], Awaitable[Tunnel]]
STOP_SECONDS = 2
MAX_TURNED_AWAY = 256


class Served(Protocol):
    def stop(self) -> None:
        """Take no more requests."""


C = TypeVar("C", bound=Served)


class Listening(Generic[C]):
    """A listening socket, and the limit on its connections."""

    def __init__(self, settings: RouterSettings, open_tunnel: OpenTunnel) -> None:
        self._settings = settings
        self._open_tunnel = open_tunnel
        self._connections: dict[asyncio.Task[None], C] = {}
        self._background = Background()
        self._turned_away = Background()

    async def start(self) -> None:
        raise NotImplementedError

    async def stop(self) -> None:
        """Take nothing new, give what is open `STOP_SECONDS`, and end the rest."""
        self._server.close()
        for connection in self._connections.values():
            connection.stop()
        await self._wait_for_connections(STOP_SECONDS)
        await self._say_last_words()
        await self._background.close()
        await self._turned_away.close()

    async def __aenter__(self) -> Self:
        await self.start()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.stop()

    @property
    def port(self) -> int:
        return int(self._server.sockets[0].getsockname()[1])

    @property
    def _is_full(self) -> bool:
        return len(self._connections) >= self._settings.max_connections

    def _keep(self, connection: C, serving: Coroutine[Any, Any, None]) -> None:
        task = self._background.spawn(serving)
        self._connections[task] = connection
        task.add_done_callback(self._connections.pop)

    def _turn_away(self, writer: asyncio.StreamWriter, refuse: Callable[[], Coroutine[Any, Any, None]]) -> None:
        if len(self._turned_away) < MAX_TURNED_AWAY:
            self._turned_away.spawn(refuse())
        else:
            writer.transport.abort()

    async def _wait_for_connections(self, seconds: float) -> None:
        if self._connections:
            await asyncio.wait(self._connections, timeout=seconds)

    async def _say_last_words(self) -> None:
        """To the connections that are about to be ended."""

    async def _bind(
        self, protocol: Callable[[], asyncio.Protocol], host: str, port: int, tls: ssl.SSLContext | None
    ) -> None:
        self._server = await asyncio.get_running_loop().create_server(protocol, host, port, backlog=4096, ssl=tls)
        # Accepted sockets inherit this. A client whose machine vanishes is noticed in about a minute.
        for sock in self._server.sockets:
            keep_alive(sock, idle=30, interval=10, probes=3)


def drain_wholly(writer: asyncio.StreamWriter) -> None:
    """From now on, drained means sent. TLS pauses at its limit, and not past it, so 0 would pause it for good."""
    writer.transport.set_write_buffer_limits(0 if writer.can_write_eof() else 1, 0)


def end_sending(writer: asyncio.StreamWriter) -> None:
    """asyncio's TLS cannot close one half. It sends what is left, and then waits for the client to close too."""
    if writer.can_write_eof():
        writer.write_eof()
    else:
        writer.close()


def too_many(limit: int, what: str) -> UnavailableError:
    return UnavailableError(
        f"the router has {limit} {what}; try again shortly, or raise ROOST_MAX_CONNECTIONS", code="too_many_connections"
    )


def response_timeout(limit: float | None) -> TimedOutError:
    return TimedOutError(
        f"the task did not answer within ROOST_RESPONSE_TIMEOUT_SECONDS, which is {limit:g}", code="response_timeout"
    )


def stopping() -> UnavailableError:
    return UnavailableError("the router is stopping; try again shortly", code="stopping")
