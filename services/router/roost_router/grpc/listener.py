"""The gRPC port, and the limit on calls."""

import asyncio
from typing import NoReturn

from prometheus_client import Gauge

from roost_platform import tls
from roost_platform.tasks.tunnel import Tunnel
from roost_router.access import Call
from roost_router.grpc.connection import Connection
from roost_router.listening import Listening, OpenTunnel, too_many
from roost_router.settings import RouterSettings

_CONNECTIONS = Gauge("roost_router_grpc_connections", "Open connections from gRPC clients.")
_LAST_WORDS_SECONDS = 0.5


class GrpcListener(Listening[Connection]):
    def __init__(self, settings: RouterSettings, open_tunnel: OpenTunnel) -> None:
        super().__init__(settings, open_tunnel)
        self._calls: set[asyncio.Task[object]] = set()

    async def start(self) -> None:
        await self._bind(
            lambda: asyncio.StreamReaderProtocol(asyncio.StreamReader(), self._accept),
            self._settings.host,
            self._settings.grpc_port,
            tls.for_users(self._settings, "h2"),
        )
        _CONNECTIONS.set_function(lambda: len(self._connections))

    async def _say_last_words(self) -> None:
        await asyncio.gather(*(connection.end_calls() for connection in self._connections.values()))
        await self._wait_for_connections(_LAST_WORDS_SECONDS)

    def _accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        if self._is_full:
            self._turn_away(
                writer, lambda: Connection(reader, writer, self._settings, self._refuse, one_call=True).serve()
            )
        else:
            connection = Connection(reader, writer, self._settings, self._open_if_room)
            self._keep(connection, connection.serve())

    async def _open_if_room(self, call: Call) -> Tunnel:
        """A call costs what an HTTP connection does. It counts until the asyncio task that relays it ends."""
        if len(self._calls) >= self._settings.max_connections:
            raise too_many(self._settings.max_connections, "gRPC calls open")
        relaying = asyncio.current_task()
        assert relaying is not None
        self._calls.add(relaying)
        relaying.add_done_callback(self._calls.discard)
        return await self._open_tunnel(call)

    async def _refuse(self, _: Call) -> NoReturn:
        raise too_many(self._settings.max_connections, "gRPC connections")
