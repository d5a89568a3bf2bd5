"""A connection through a worker to one actor.

One tunnel carries one request or session, so the worker knows what is in flight whatever the protocol. The worker
sends a nonce; the caller answers with what it wants, signed over that nonce; the worker agrees or refuses. Until then
no byte of the request has been sent, so a refused tunnel can be tried elsewhere. After that, bytes pass untouched.
When the actor has ended its side, the worker closes only its sending half, and waits. Any other end is a cut.
"""

import asyncio
import hmac
import secrets
import socket
import ssl
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from roost_domain.errors import UnavailableError, error_for
from roost_domain.events import Record
from roost_platform import frames
from roost_platform.background import Background
from roost_platform.sockets import is_hung_up, keep_alive
from roost_platform.tasks.bridge import bridged
from roost_platform.tls import PEER_NAME

KEY_PURPOSE = "tunnel"
DEFAULT_PORT = 8080
METADATA_PORT = 80
MOVED = "moved"
"""The code of a refusal that means: load the task again, and go where it says."""
HANDSHAKE_SECONDS = 3
_SPARE_SECONDS = 1
"""Well within the time that a worker waits to be asked."""
_NONCE_BYTES = 16
_MAC_BYTES = 32
_MAX_REQUEST = 2**20


class Target(Record):
    """A port of the task, or one of the runner's operations, such as `{"op": "exec", "argv": [...]}`."""

    port: int | None = None
    operation: dict[str, Any] | None = None


class TunnelRequest(Record):
    task_id: str
    epoch: int
    target: Target
    traceparent: str = ""


@dataclass(frozen=True, slots=True)
class Tunnel:
    reader: asyncio.StreamReader
    writer: asyncio.StreamWriter

    def close(self) -> None:
        """Ends the request, and drops what has not been sent."""
        self.writer.transport.abort()

    def was_cut(self) -> bool:
        """Whether the other end has closed it wholly, and not only its sending half. A Unix socket has no reset."""
        return self.writer.is_closing() or is_hung_up(self.writer.get_extra_info("socket"))


def moved(why: str) -> UnavailableError:
    return UnavailableError(why, code=MOVED)


async def _connect(address: str, tls: ssl.SSLContext | None) -> Tunnel:
    """`@name` is an abstract Unix socket, and anything else `host:port`."""
    if not address.startswith("@"):
        host, _, port = address.rpartition(":")
        name = PEER_NAME if tls else None
        streams = await asyncio.open_connection(host.strip("[]"), int(port), ssl=tls, server_hostname=name)
        if not streams[1].is_closing():
            keep_alive(streams[1].get_extra_info("socket"))
        return Tunnel(*await asyncio.open_unix_connection(sock=bridged(*streams)) if tls else streams)
    sock = socket.socket(socket.AF_UNIX, socket.SOCK_STREAM | socket.SOCK_NONBLOCK)
    try:
        sock.connect("\0" + address[1:])
    except OSError:
        sock.close()
        raise
    return Tunnel(*await asyncio.open_unix_connection(sock=sock))


def listen(address: str) -> socket.socket:
    if address.startswith("@"):
        return socket.create_server("\0" + address[1:], family=socket.AF_UNIX, backlog=4096)
    host, _, port = address.rpartition(":")
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    return keep_alive(socket.create_server((host.strip("[]"), int(port)), family=family, backlog=4096))


async def serve(
    admit: Callable[[asyncio.StreamReader, asyncio.StreamWriter], Any],
    address: str,
    tls: ssl.SSLContext | None,
    limit: int = 2**16,
) -> asyncio.Server:
    if tls is None or address.startswith("@"):
        return await asyncio.start_server(admit, sock=listen(address), limit=limit)

    async def unwrap(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        await asyncio.get_running_loop().connect_accepted_socket(
            lambda: asyncio.StreamReaderProtocol(asyncio.StreamReader(limit), admit), bridged(reader, writer)
        )

    return await asyncio.start_server(unwrap, sock=listen(address), ssl=tls, ssl_handshake_timeout=HANDSHAKE_SECONDS)


async def open_tunnel(address: str, key: bytes, request: Record, tls: ssl.SSLContext | None = None) -> Tunnel:
    """Waits while the actor starts. Raises the worker's refusal, or OSError if the worker does not answer."""
    return await _ask(*await _greet(address, tls), key, request)


async def _greet(address: str, tls: ssl.SSLContext | None) -> tuple[Tunnel, bytes]:
    """A connection, and the worker's nonce."""
    async with asyncio.timeout(HANDSHAKE_SECONDS):
        tunnel = await _connect(address, tls)
        try:
            return tunnel, (await frames.read_frame(tunnel.reader, _NONCE_BYTES))[1]
        except BaseException:
            tunnel.close()
            raise


async def _ask(tunnel: Tunnel, nonce: bytes, key: bytes, request: Record) -> Tunnel:
    try:
        body = request.as_bytes()
        tunnel.writer.write(frames.frame(frames.Kind.CONTROL, hmac.digest(key, nonce + body, "sha256") + body))
        answer: dict[str, Any] = {}
        while not answer:  # An empty answer says that the worker is still at it.
            async with asyncio.timeout(HANDSHAKE_SECONDS * 2):
                answer = await frames.read_control(tunnel.reader)
        if "error" in answer:
            raise error_for(**answer["error"])
    except BaseException:
        tunnel.close()
        raise
    return tunnel


class Dialer:
    """Opens tunnels as `open_tunnel` does, but keeps one connection ready to each worker that is called in series.

    Such a spare has asked for nothing, so it belongs to no actor and keeps none awake.
    """

    def __init__(self, key: bytes, tls: ssl.SSLContext | None, background: Background) -> None:
        self._key = key
        self._tls = tls
        self._background = background
        self._spares: dict[str, tuple[Tunnel, bytes]] = {}
        self._recent: set[str] = set()
        self._preparing: set[str] = set()
        self._sweep: asyncio.TimerHandle | None = None

    async def open(self, address: str, request: Record) -> Tunnel:
        spare = self._spares.pop(address, None)
        if spare and (spare[0].writer.is_closing() or spare[0].reader.at_eof()):
            spare[0].close()
            spare = None
        tunnel = await _ask(*(spare or await _greet(address, self._tls)), self._key, request)
        if address in self._recent and address not in self._preparing and address not in self._spares:
            self._preparing.add(address)
            self._background.spawn(self._prepare(address))  # While the actor works on this request.
        self._recent.add(address)
        self._sweep_soon()
        return tunnel

    def close(self) -> None:
        for tunnel, _ in self._spares.values():
            tunnel.close()
        self._spares, self._recent, self._sweep = {}, set(), None

    async def _prepare(self, address: str) -> None:
        try:
            with suppress(OSError):
                self._spares[address] = await _greet(address, self._tls)
                self._sweep_soon()
        finally:
            self._preparing.remove(address)

    def _sweep_soon(self) -> None:
        self._sweep = self._sweep or asyncio.get_running_loop().call_later(_SPARE_SECONDS, self.close)


async def accept_tunnel(tunnel: Tunnel, key: bytes) -> TunnelRequest:
    return TunnelRequest.model_validate_json(await accept_signed(tunnel, key))


async def accept_signed(tunnel: Tunnel, key: bytes) -> bytes:
    """What the caller of `open_tunnel` asks for."""
    nonce = secrets.token_bytes(_NONCE_BYTES)
    tunnel.writer.write(frames.frame(frames.Kind.CONTROL, nonce))
    async with asyncio.timeout(HANDSHAKE_SECONDS):
        _, payload = await frames.read_frame(tunnel.reader, _MAX_REQUEST)
    mac, body = payload[:_MAC_BYTES], payload[_MAC_BYTES:]
    if not hmac.compare_digest(mac, hmac.digest(key, nonce + body, "sha256")):
        raise UnavailableError("two services differ in ROOST_KEY; give every service the same one", code="wrong_key")
    return body
