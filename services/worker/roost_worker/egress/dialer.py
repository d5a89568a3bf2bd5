"""Connections to the outside. A name is resolved once, and only an address that passed the check is dialled."""

import asyncio
import socket
from base64 import b64encode
from ipaddress import ip_address
from urllib.parse import SplitResult, unquote, urlsplit

from roost_domain.egress.addresses import Address, is_open, literal
from roost_domain.egress.policy import Rule, canonical, matches
from roost_domain.errors import ForbiddenError, UnreachableError
from roost_platform.addresses import host_and_port
from roost_worker.egress.lookups import Lookups
from roost_worker.egress.settings import EgressSettings

_DIAL_SECONDS, _NEXT_ADDRESS_SECONDS = 30, 4
_MAX_PROXY_HEAD = 16384


def unreachable(host: str, port: int, why: object) -> UnreachableError:
    return UnreachableError(f"cannot reach {host_and_port(host, port)}: {why}", code="host_unreachable")


class Dialer:
    def __init__(self, settings: EgressSettings, lookups: Lookups) -> None:
        self._lookups = lookups
        self._trusts_proxy = settings.egress_trust_proxy
        self._openings = settings.egress_private
        pinned = [(canonical(name), ip_address(str(address))) for name, address in settings.egress_hosts.items()]
        self._pinned = sorted(pinned, key=lambda each: (each[0].startswith("*"), -len(each[0])))
        self._proxy = urlsplit(settings.egress_proxy.get_secret_value()) if settings.egress_proxy else None
        direct = [each.strip().removeprefix("*.").lstrip(".") for each in settings.egress_no_proxy.split(",")]
        self._direct = [Rule.of(form) for each in direct if each for form in (each, f"*.{each}")]

    async def dial(self, host: str, port: int, *, is_listed: bool) -> socket.socket:
        """Raises ForbiddenError for a closed address, and UnreachableError. `is_listed`: by more than `"*"`."""
        try:
            async with asyncio.timeout(_DIAL_SECONDS):
                return await self._dial(host, port, is_listed)
        except TimeoutError:
            raise unreachable(host, port, "no answer in time") from None
        except OSError as error:
            raise unreachable(host, port, error.strerror or error) from None

    async def _dial(self, host: str, port: int, is_listed: bool) -> socket.socket:
        found = await self._resolve(host)
        usable = [address for address in found if is_open(address, port, self._openings)]
        places: list[str | Address] = [host, *found]
        proxy = None if any(rule.covers(place) for rule in self._direct for place in places) else self._proxy
        # A proxy picks the address itself, so none of them may be closed.
        if len(usable) < len(found) and (proxy or not usable):
            raise ForbiddenError("a private address, which ROOST_EGRESS_PRIVATE does not list", code="egress_denied")
        if proxy is None:
            return await _connect(usable, port)
        if not (found or is_listed or self._trusts_proxy):  # The proxy may know it as a private host.
            raise ForbiddenError(
                "the worker cannot resolve it to check its address; list it by name, or set ROOST_EGRESS_TRUST_PROXY",
                code="egress_denied",
            )
        try:
            sock = await _connect(await self._resolve(proxy.hostname or ""), proxy.port or 80)
        except OSError as error:
            raise OSError(f"the proxy does not answer: {error.strerror or error}") from None
        try:
            await _ask_proxy(sock, proxy, host_and_port(host, port))
        except BaseException:
            sock.close()
            raise
        return sock

    async def _resolve(self, host: str) -> list[Address]:
        if (address := literal(host)) is not None:
            return [address]
        for pattern, pinned in self._pinned:
            if matches(pattern, host):
                return [pinned]
        return await self._lookups.addresses(host)


async def _connect(addresses: list[Address], port: int) -> socket.socket:
    if not addresses:
        raise OSError("the name does not resolve")
    for address in addresses[:-1]:
        try:
            async with asyncio.timeout(_NEXT_ADDRESS_SECONDS):
                return await _connect([address], port)
        except OSError:
            continue
    family = socket.AF_INET if addresses[-1].version == 4 else socket.AF_INET6
    sock = socket.socket(family, socket.SOCK_STREAM)
    try:
        sock.setblocking(False)
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        await asyncio.get_running_loop().sock_connect(sock, (str(addresses[-1]), port))
    except BaseException:
        sock.close()
        raise
    return sock


async def _ask_proxy(sock: socket.socket, proxy: SplitResult, target: str) -> None:
    loop, lines = asyncio.get_running_loop(), [f"CONNECT {target} HTTP/1.1", f"Host: {target}"]
    if proxy.username:
        credentials = f"{unquote(proxy.username)}:{unquote(proxy.password or '')}"
        lines.append(f"Proxy-Authorization: Basic {b64encode(credentials.encode()).decode()}")
    await loop.sock_sendall(sock, "\r\n".join([*lines, "", ""]).encode())
    head = b""
    while not head.endswith(b"\r\n\r\n"):  # Byte by byte, since what follows is the host's.
        if len(head) > _MAX_PROXY_HEAD or not (byte := await loop.sock_recv(sock, 1)):
            raise OSError("the proxy gave no HTTP answer")
        head += byte
    if not (status := head[9:12].decode(errors="replace")).startswith("2"):
        raise OSError(f"the proxy answered {status}")
