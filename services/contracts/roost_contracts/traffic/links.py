"""Agents' links: one WebSocket each, and which members have one."""

import asyncio
import time
from collections import deque
from collections.abc import Callable

from aiohttp import WebSocketError, WSCloseCode, WSMsgType, web
from prometheus_client import Gauge

from roost_domain.relay.envelope import DropError
from roost_domain.relay.fragments import NOT_A_MEMBER, REPLACED, Joiner, Splitter
from roost_domain.relay.identity import SessionKey
from roost_domain.relay.link_pb2 import Packet
from roost_domain.relay.members import Member
from roost_platform.background import Nudge

_LINKS = Gauge("roost_relay_links", "Agents that are linked to this node.")
SILENT_SECONDS = 15
RETURN_SECONDS = 30
"""An agent that lost its link this lately can still be chosen, after those that have one."""
MAX_QUEUED_BYTES = 64 * 2**20
_RELINK_SECONDS = 3
_KEYS_REMEMBERED = 4096
_MAX_CLOSE_CHARS = 120


class LinkClosedError(Exception):
    pass


class Link:
    def __init__(self, socket: web.WebSocketResponse, *, fragmentation: bool) -> None:
        self.member = ""
        self.fingerprint = ""
        self.heard = time.monotonic()
        self._socket = socket
        self._joiner, self._splitter = Joiner(allowed=fragmentation), Splitter()
        self._queue: deque[bytes] = deque()
        self._queued = 0
        self._more = Nudge()
        self._farewell: tuple[int, str] | None = None
        self._introduced: set[bytes] = set()

    def send(self, packet: Packet) -> None:
        """It never waits, so one slow agent holds up nobody else."""
        if self._queued > MAX_QUEUED_BYTES:
            self.close(WSCloseCode.TRY_AGAIN_LATER, "the agent does not read its link")
        if self._farewell is None:
            pieces = self._splitter.split(packet)
            self._queue += pieces
            self._queued += sum(map(len, pieces))
            self._more()

    def introduce(self, key: SessionKey) -> None:
        if key.id not in self._introduced:
            if len(self._introduced) >= _KEYS_REMEMBERED:
                self._introduced.clear()
            self._introduced.add(key.id)
            self.send(Packet(credential=key.credential.as_bytes()))

    def close(self, code: int, why: str) -> None:
        self._farewell = self._farewell or (code, why[:_MAX_CLOSE_CHARS])
        self._more()

    async def write(self) -> None:
        """Until it is closed from this side."""
        while self._farewell is None:
            if self._queue:
                self._queued -= len(self._queue[0])
                await self._socket.send_bytes(self._queue.popleft())
            else:
                await self._more.wait(None)
        await self._socket.close(code=self._farewell[0], message=self._farewell[1].encode())

    async def receive(self, silence: float | None) -> Packet:
        while True:
            async with asyncio.timeout(silence):
                message = await self._socket.receive()
            if isinstance(message.data, WebSocketError) and message.data.code == WSCloseCode.MESSAGE_TOO_BIG:
                raise DropError("too_large", "a packet is over the MTU")
            if message.type is WSMsgType.TEXT:
                raise DropError("malformed", "a link carries binary messages only")
            if message.type is not WSMsgType.BINARY:
                raise LinkClosedError
            self.heard = time.monotonic()
            if (packet := self._joiner.add(message.data, self.heard)) is not None:
                return packet


class Links:
    def __init__(self) -> None:
        self.on_change: list[Callable[[str], object]] = []
        self.on_packet: dict[str, Callable[[Link, bytes], object]] = {}
        """Who takes each kind of packet that holds JSON. A DropError resets the link."""
        self._by_member: dict[str, Link] = {}
        self._seen: dict[str, float] = {}
        self._heard: dict[str, float] = {}
        self._started = time.monotonic()
        _LINKS.set_function(lambda: len(self._by_member))

    def of(self, member: str) -> Link | None:
        return self._by_member.get(member)

    def may_return(self, member: str) -> bool:
        return time.monotonic() - self._seen.get(member, self._started) < RETURN_SECONDS

    def quiet_for(self, member: str) -> float:
        """In seconds. After the node's start, agents get a little longer, to link again."""
        link = self._by_member.get(member)
        return time.monotonic() - (link.heard if link else self._heard.get(member, self._started + _RELINK_SECONDS))

    def attach(self, link: Link) -> None:
        if earlier := self._by_member.get(link.member):
            earlier.close(REPLACED, "another process has linked as this agent")
        self._by_member[link.member] = link
        self._tell(link.member)

    def detach(self, link: Link) -> None:
        if self._by_member.get(link.member) is link:
            del self._by_member[link.member]
            self._seen[link.member], self._heard[link.member] = time.monotonic(), link.heard
            self._tell(link.member)

    def member_changed(self, member: Member) -> None:
        self._seen[member.id] = time.monotonic()
        link = self._by_member.get(member.id)
        if link and member.status != "admitted":
            link.close(NOT_A_MEMBER, f"this agent is no longer a member: it is marked as {member.status}")
            self.detach(link)
        elif link and link.fingerprint != member.fingerprint:
            link.close(REPLACED, "this agent has been admitted with another key")
            self.detach(link)

    def _tell(self, member: str) -> None:
        for hear in self.on_change:
            hear(member)
