"""The HTTP port."""

import asyncio

from prometheus_client import Gauge

from roost_platform import tls
from roost_router.http.connection import Connection
from roost_router.http.peers import ClientPeer
from roost_router.listening import Listening, too_many

_CONNECTIONS = Gauge("roost_router_connections", "Open connections from clients.")


class Listener(Listening[Connection]):
    async def start(self) -> None:
        await self._bind(
            lambda: _Protocol(self), self._settings.host, self._settings.port, tls.for_users(self._settings)
        )
        self._background.every(1, self._check)
        _CONNECTIONS.set_function(lambda: len(self._connections))

    def accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> Connection:
        client = ClientPeer(reader, writer, self._settings.max_head_bytes)
        connection = Connection(client, self._settings, self._open_tunnel)
        if self._is_full:
            self._turn_away(writer, lambda: connection.serve(too_many(self._settings.max_connections, "connections")))
        else:
            self._keep(connection, connection.serve())
        return connection

    async def _check(self) -> None:
        for connection in self._connections.values():
            connection.check()


class _Protocol(asyncio.StreamReaderProtocol):
    """Streams tell only a reader that the client has gone, and nobody reads while a task wakes or thinks."""

    def __init__(self, listener: Listener) -> None:
        super().__init__(asyncio.StreamReader(), self._accept)
        self._listener = listener
        self._connection: Connection | None = None

    def _accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._connection = self._listener.accept(reader, writer)

    def eof_received(self) -> bool | None:
        if self._connection:
            self._connection.hang_up()
        return super().eof_received()

    def connection_lost(self, exc: Exception | None) -> None:
        if self._connection:
            self._connection.hang_up()
        self._connection = None
        super().connection_lost(exc)
