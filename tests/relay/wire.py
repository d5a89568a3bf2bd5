"""A link with no SDK behind it."""

import asyncio
from contextlib import suppress

import aiohttp

from roost_domain.relay import envelope
from roost_domain.relay.fragments import Joiner, Splitter
from roost_domain.relay.link_pb2 import Hello, Packet
from tests.support.waiting import until


class Wire:
    def __init__(self, world, socket):
        self.world, self.socket = world, socket
        self._joiner, self._splitter = Joiner(), Splitter()

    @classmethod
    async def greeted(cls, world, signer, token=None):
        headers = {"Authorization": f"Bearer {token or world.node.token}"}
        wire = cls(world, await world.http.ws_connect(f"{world.url}/v1/link", headers=headers))
        challenge = (await wire.next("welcome")).challenge
        await wire.send(Packet(hello=Hello(key_id=signer.id, signature=signer.sign("link", challenge))))
        return wire

    @classmethod
    async def linked(cls, world, hand):
        wire = await cls.greeted(world, hand.signer)
        await wire.next("synced")
        return wire

    async def send(self, packet):
        for piece in self._splitter.split(packet):
            await self.socket.send_bytes(piece)

    async def next(self, kind):
        async with asyncio.timeout(120):
            while (packet := self._joiner.add(await self.socket.receive_bytes(), 0)) is None or not packet.HasField(
                kind
            ):
                pass
        return getattr(packet, kind)

    async def exchange(self, *envelopes):
        """Sends them all, and gives the receipts. An envelope that cannot be read gets none."""
        readable = []
        for each in envelopes:
            await self.send(Packet(envelope=each))
            with suppress(envelope.DropError):
                readable.append(envelope.parse(each))
        await self.send(Packet(heartbeat=True))
        return [await self.next("receipt") for _ in readable]

    async def post(self, raw):
        """As `World.post`."""
        before = await self.world.drop_counts()
        if receipts := await self.exchange(raw):
            assert [(each.nonce, each.busy) for each in receipts] == [(envelope.parse(raw).body.token.nonce, False)]
        else:
            await until(lambda: self._dropped(before))
        return " ".join((await self._dropped(before)).elements()) or None

    async def _dropped(self, before):
        return await self.world.drop_counts() - before

    async def closed(self):
        """The close code."""
        async with asyncio.timeout(120):
            while (message := await self.socket.receive()).type is aiohttp.WSMsgType.BINARY:
                pass
        return message.data if message.type is aiohttp.WSMsgType.CLOSE else None
