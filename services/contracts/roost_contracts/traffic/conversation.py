"""One link from its start to its end: the agent proves its key, and then sends envelopes and acknowledgements."""

import asyncio
import secrets
import time

from aiohttp import web

from roost_contracts.members.callers import TaskGrant, may_speak_for
from roost_contracts.node import Node
from roost_contracts.storage import now_ms
from roost_contracts.traffic.links import SILENT_SECONDS, Link, LinkClosedError
from roost_domain.errors import UnavailableError
from roost_domain.relay.envelope import DropError
from roost_domain.relay.fragments import RESET
from roost_domain.relay.link_pb2 import Packet, Welcome
from roost_domain.tokens import Grant
from roost_platform.concurrency import alongside

MAX_IN_FLIGHT = 64
MAX_PACKETS_A_SECOND = 10_000
_FAREWELL_SECONDS = 2


class Conversation:
    def __init__(self, node: Node, socket: web.WebSocketResponse, grant: Grant) -> None:
        self._node = node
        self._grant = grant
        self._link = Link(socket, fragmentation=node.settings.enable_fragmentation)
        self._room = asyncio.Semaphore(MAX_IN_FLIGHT)

    async def run(self) -> None:
        link, links = self._link, self._node.links
        async with alongside(link.write()) as writing:
            try:
                await self._greet()
                links.attach(link)
                link.send(Packet(synced=True))
                await self._listen()
            except DropError as error:
                self._node.drops.add(error, sender=link.member)
                link.close(RESET, "")
            except (LinkClosedError, TimeoutError, UnavailableError):
                link.close(1001, "")
            finally:
                links.detach(link)
            await asyncio.wait([writing], timeout=_FAREWELL_SECONDS)

    async def _greet(self) -> None:
        node, link, challenge = self._node, self._link, secrets.token_bytes(32)
        link.send(Packet(welcome=Welcome(challenge=challenge, fragmentation=node.settings.enable_fragmentation)))
        hello = (await link.receive(SILENT_SECONDS)).hello
        key = await node.roster.keys.find(hello.key_id)
        if not (key.has_signed("link", challenge, hello.signature) and key.is_valid_at(now_ms())):
            raise DropError("forged", "a link's hello is not signed by a current session key")
        if not may_speak_for(self._grant, node.roster.holder_of(key), node.peers.name):
            raise DropError("wrong_sender", f"{self._grant.name} may not link as {key.member}")
        link.member, link.fingerprint = key.member, key.fingerprint

    async def _listen(self) -> None:
        # A Task's silence may be sleep, and its worker ends the link if it goes.
        silence = None if isinstance(self._grant, TaskGrant) else SILENT_SECONDS
        link, turn = self._link, 0.0
        while True:
            packet = await link.receive(silence)
            match packet.WhichOneof("content"):
                case "envelope":
                    await self._room.acquire()
                    self._node.background.spawn(self._take(packet.envelope))
                case "handled":
                    self._node.book.handled(link, packet.handled.contract_id, packet.handled.position)
                case str(kind) if kind in self._node.links.on_packet:
                    self._node.links.on_packet[kind](link, getattr(packet, kind))
                case "heartbeat" if silence:
                    link.send(packet)
            turn = max(turn, time.monotonic() - 1) + 1 / MAX_PACKETS_A_SECOND
            if (early := turn - time.monotonic()) > 0:
                await asyncio.sleep(early)

    async def _take(self, raw: bytes) -> None:
        try:
            if receipt := await self._node.intake.take(raw, self._grant, self._link.member):
                self._link.send(Packet(receipt=receipt))
        except Exception:
            self._link.close(1011, "the node failed; its log says why")
            raise
        finally:
            self._room.release()
