"""An agent's link to its node. It comes back by itself, and sends again whatever got no receipt."""

import asyncio
import logging
import os
import random
from collections import OrderedDict
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

import aiohttp

from roost.client._http import Http
from roost.relay._client import now_ms
from roost.relay._identity import Identity
from roost_domain.errors import ConflictError, ForbiddenError, TooLargeError, UnavailableError
from roost_domain.relay import envelope
from roost_domain.relay.envelope import DropError, Parsed
from roost_domain.relay.fragments import MTU, NOT_A_MEMBER, REPLACED, Joiner, Splitter
from roost_domain.relay.identity import Credential, SessionKey, UntrustedError, check_credential
from roost_domain.relay.link_pb2 import Body, Hello, Packet, Welcome

logger = logging.getLogger("roost.relay")
HEARTBEAT_SECONDS = 1
SILENT_SECONDS = 15
_MAX_PAUSE = 2
_KEYS = 8192
_BROKEN = (UnavailableError, aiohttp.ClientError, OSError, DropError)


class Link:
    def __init__(self, http: Http, identity: Identity, hear: Callable[[Packet], object]) -> None:
        self.is_up = asyncio.Event()
        """It is also set once the link has ended for good, so that nobody waits for it."""
        self._has_ended = False
        self._http = http
        self._identity = identity
        self._hear = hear
        self._socket: aiohttp.ClientWebSocketResponse | None = None
        self._splitter = Splitter()
        self._writing = asyncio.Lock()
        self._may_fragment = True
        self._keys: OrderedDict[bytes, SessionKey] = OrderedDict()
        self._receipts: dict[bytes, asyncio.Future[bool | None]] = {}
        self._work = 0
        self._is_working = asyncio.Event()

    async def run(self, on_attempt: Callable[[], object]) -> None:
        """Until cancelled, or refused for good."""
        try:
            await self._keep_up(on_attempt)
        finally:
            self._has_ended = True
            self.is_up.set()

    async def _keep_up(self, on_attempt: Callable[[], object]) -> None:
        pause, last_fault = 0.0, ""
        while True:
            try:
                on_attempt()
                await self._identity.join()
                self._socket = socket = await self._http.open_websocket("/v1/link")
                try:
                    await self._converse(socket)
                finally:
                    if self.is_up.is_set():
                        pause, last_fault = 0, ""
                    self._went_down()
                    with suppress(TimeoutError):
                        async with asyncio.timeout(1):
                            await socket.close()
            except _BROKEN as error:
                if (fault := str(error) or type(error).__name__) != last_fault:
                    logger.warning("no link to the node, so trying again: %s", last_fault := fault)
            await asyncio.sleep(pause * random.uniform(0.5, 1))
            pause = min(pause * 2 or 0.05, _MAX_PAUSE)

    def _went_down(self) -> None:
        self.is_up.clear()
        self._socket = None
        for receipt in self._receipts.values():
            if not receipt.done():
                receipt.set_result(None)

    async def _converse(self, socket: aiohttp.ClientWebSocketResponse) -> None:
        # A Task's clock runs on while it is frozen, and its silence is no fault.
        is_task = self._identity.task_id is not None
        joiner, beating, clock = Joiner(seconds=float("inf")), None, asyncio.get_running_loop().time
        try:
            async with asyncio.timeout(None if is_task else SILENT_SECONDS) as silence:
                while (message := await socket.receive()).type is aiohttp.WSMsgType.BINARY:
                    now, deadline = clock(), silence.when()
                    if deadline and deadline < now + SILENT_SECONDS - 1:  # A timer for each packet would be costly.
                        silence.reschedule(now + SILENT_SECONDS)
                    if (packet := joiner.add(message.data, now)) is None:
                        continue
                    if packet.HasField("welcome"):
                        await self._greet(packet.welcome)
                        beating = beating or asyncio.create_task(self._beat(is_task))
                    else:
                        self._take(packet)
        finally:
            if beating:
                beating.cancel()
        if message.type is aiohttp.WSMsgType.CLOSE and message.data == REPLACED:
            raise ConflictError(f"{message.extra}; give each process its own name", code="replaced")
        if message.type is aiohttp.WSMsgType.CLOSE and message.data == NOT_A_MEMBER:
            raise ForbiddenError(f"{message.extra}; an admin can admit it again", code="revoked")

    async def _greet(self, welcome: Welcome) -> None:
        signer, self._may_fragment = await self._identity.signer(), welcome.fragmentation
        await self.send(Packet(hello=Hello(key_id=signer.id, signature=signer.sign("link", welcome.challenge))))

    def _take(self, packet: Packet) -> None:
        match packet.WhichOneof("content"):
            case "receipt":
                if (receipt := self._receipts.get(packet.receipt.nonce)) and not receipt.done():
                    receipt.set_result(not packet.receipt.busy)
            case "credential":
                try:
                    key = check_credential(Credential.model_validate_json(packet.credential), self._identity.root)
                except (UntrustedError, ValueError) as error:
                    logger.warning("the node sent a key that cannot be trusted: %s", error)
                    return
                self._keys[key.id] = key
                self._keys.move_to_end(key.id)
                if len(self._keys) > _KEYS:
                    self._keys.popitem(last=False)
            case "synced":
                self._hear(packet)
                self.is_up.set()
            case "envelope" | "delivery" | "probe" | "resource":
                self._hear(packet)

    async def _beat(self, only_at_work: bool) -> None:
        """In a Task, a heartbeat tells the worker that a handler is running, so none is sent at rest."""
        while True:
            if only_at_work:
                await self._is_working.wait()
            await self.send(Packet(heartbeat=True))
            await asyncio.sleep(HEARTBEAT_SECONDS / 5 if only_at_work else HEARTBEAT_SECONDS)

    @contextmanager
    def working(self) -> Iterator[None]:
        self._work += 1
        self._is_working.set()
        try:
            yield
        finally:
            self._work -= 1
            if not self._work:
                self._is_working.clear()

    def checked(self, raw: bytes) -> tuple[Parsed, SessionKey]:
        """An envelope whose signature leads to the root. The node's word is not taken for it."""
        parsed = envelope.parse(raw)
        if (key := self._keys.get(parsed.body.key_id)) is None:
            raise DropError("unknown_key", "the node has not shown its key")
        parsed.check_signature(key)
        return parsed, key

    async def send(self, packet: Packet) -> None:
        """If the link is down, it is lost."""
        async with self._writing:
            if socket := self._socket:
                with suppress(aiohttp.ClientError, OSError):
                    for piece in self._splitter.split(packet):
                        await socket.send_bytes(piece)

    async def exchange(self, body: Body) -> bool:
        """Returns once the node has answered: False if it was busy, or never will."""
        while True:
            await self.is_up.wait()
            if self._has_ended:
                return False
            try:
                signer = await self._identity.signer()
            except UnavailableError:
                await asyncio.sleep(0.5)
                continue
            body.token.expires_at, body.token.nonce = now_ms() + envelope.LIFE_MS, os.urandom(envelope.NONCE_BYTES)
            packet, nonce = Packet(envelope=envelope.seal(body, signer)), body.token.nonce
            if not self._may_fragment and (size := packet.ByteSize()) > MTU:
                raise TooLargeError(
                    f"the message takes {size} bytes, over the MTU of {MTU}; send less, "
                    "or run the node with --enable-fragmentation"
                )
            if self._has_ended or not self.is_up.is_set():
                continue
            receipt = self._receipts[nonce] = asyncio.Future[bool | None]()
            try:
                # Cut short, a message in fragments would cost the whole link.
                await (asyncio.shield(self.send(packet)) if packet.ByteSize() > MTU else self.send(packet))
                if (is_done := await receipt) is not None:
                    return is_done
            finally:
                del self._receipts[nonce]
