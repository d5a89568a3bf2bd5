"""The messages for one role of one contract. Each is on disk before it is delivered, and stays until it is handled.

A position is a message's sequence in the node's stream of frames. The inbox belongs to the role, so a substitute
gets what its predecessor left.
"""

import asyncio
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

from roost_contracts.members.roster import Roster
from roost_contracts.storage import Storage
from roost_contracts.traffic.drops import Drops
from roost_contracts.traffic.links import Link
from roost_domain.errors import UnavailableError
from roost_domain.relay import envelope
from roost_domain.relay.contract import Contract
from roost_domain.relay.envelope import DropError, Parsed
from roost_domain.relay.identity import HUB, SessionKey
from roost_domain.relay.link_pb2 import Delivery, Packet
from roost_domain.relay.traffic import check_parameters
from roost_platform.background import Background, persistently

MAX_WAITING = 10_000
MAX_WAITING_BYTES = 64 * 2**20
WINDOW = 32
WINDOW_BYTES = 2**20
_SAME = "Nats-Msg-Id"


@dataclass(frozen=True)
class Office:
    """What all inboxes share."""

    storage: Storage
    roster: Roster
    drops: Drops
    background: Background
    node: str = HUB
    is_stopped: Callable[[], bool] = bool
    """Whether this node is cut off, and may not carry on."""


class Inbox:
    def __init__(self, office: Office, contract: Callable[[], Contract], role: str) -> None:
        self.handled = 0
        self.waiting: dict[int, int] = {}
        """The size of each message that has not been handled, by position, in order."""
        self._office = office
        self._frames = office.storage.frames
        self._contract = contract
        self._role = role
        self.prefix = f"{self._frames.prefix}.{contract().proposal.session_id}.{contract().id}.{role}"
        self._bytes = 0
        self._last = 0
        self._is_unsure = False
        """An append failed, and may have been stored."""
        self._unconfirmed: deque[str] = deque(maxlen=64)
        """Those that were. An outage can outlast JetStream's own memory of them."""
        self._latest: dict[str, str] = {}
        self._storing = asyncio.Lock()
        self._link: Link | None = None
        self._sent = 0
        self._flying: dict[int, int] = {}
        self._is_restart = True
        self._is_pumping = False

    async def restore(self, handled: int) -> None:
        self.handled = self._last = self._sent = handled
        await self._scan()

    async def _scan(self, *, is_unsure: bool = False) -> None:
        while messages := await self._frames.read_on(f"{self.prefix}.*", self._last, 256):
            for message in messages:
                self._add(message.sequence, len(message.data))
                if is_unsure:
                    self._unconfirmed.append(message.headers.get(_SAME, ""))

    def _add(self, position: int, size: int) -> None:
        self.waiting[position], self._last = size, position
        self._bytes += size

    async def put(self, message: Parsed, key: SessionKey) -> bool:
        """Whether it is new. The caller has checked it against the contract as it stands."""
        checked, sender = self._contract(), message.body.sender.rpartition("/")[2]
        id = f"{checked.id[-20:]}.{self._role}.{sender}.{message.body.span_id.hex()}"
        async with self._storing:
            if was_unsure := self._is_unsure:
                await self._scan(is_unsure=True)
                self._pump()
            if id in self._unconfirmed or id == await self._latest_of(sender):
                return False
            if len(self.waiting) >= MAX_WAITING or self._bytes >= MAX_WAITING_BYTES:
                raise UnavailableError(f"the {self._role} has too many messages waiting")
            await self._office.roster.keys.keep_signer(key)
            self._is_unsure = True
            position = await self._frames.append(f"{self.prefix}.{sender}", message.raw, {_SAME: id})
            is_new, self._latest[sender] = position > self._last, id
            if was_unsure:  # Only an append that has succeeded shows that the earlier one is no longer on its way.
                await self._scan(is_unsure=True)
                self._pump()
            self._is_unsure = False
            if position <= self._last:
                return is_new
            is_next = self._sent == self._last and not self._is_pumping
            self._add(position, len(message.raw))
        if is_next and self._has_room() and self._contract() is checked:
            self._deliver(position, message.raw, key)
        else:
            self._pump()
        return True

    async def _latest_of(self, sender: str) -> str:
        """A partition can hide a receipt for longer than JetStream remembers, and its message then comes again."""
        if sender not in self._latest:
            stored = await self._frames.last(f"{self.prefix}.{sender}") if self._last else None
            self._latest[sender] = stored.headers.get(_SAME, "") if stored else ""
        return self._latest[sender]

    def abandon(self) -> None:
        """Its role has gone to another node."""
        if self.waiting:
            self._office.drops.add(
                DropError(
                    "not_a_party",
                    f"{len(self.waiting)} messages waited for a {self._role} that was replaced from another node",
                )
            )
            self.acknowledge(self._last)

    def connect(self, link: Link | None) -> None:
        """A new link starts at the first message that was not handled."""
        if link is not self._link:
            self._link, self._sent, self._flying, self._is_restart = link, self.handled, {}, True
            self._pump()

    def acknowledge(self, position: int) -> None:
        position = min(position, self._last)
        while self.waiting and (first := next(iter(self.waiting))) <= position:
            self._remove(first)
        self.handled, self._sent = max(self.handled, position), max(self._sent, position)
        self._pump()

    def _remove(self, position: int) -> None:
        self._bytes -= self.waiting.pop(position, 0)
        self._flying.pop(position, None)

    def _has_room(self) -> bool:
        return self._link is not None and len(self._flying) < WINDOW and sum(self._flying.values()) < WINDOW_BYTES

    def _deliver(self, position: int, raw: bytes, key: SessionKey) -> None:
        assert self._link is not None
        self._link.introduce(key)
        delivery = Delivery(contract_id=self._contract().id, position=position, restart=self._is_restart, envelope=raw)
        self._link.send(Packet(delivery=delivery))
        self._sent, self._flying[position], self._is_restart = position, len(raw), False

    def _pump(self) -> None:
        # With half the window free, a backlog is read in batches.
        if not self._is_pumping and self._sent < self._last and self._has_room() and len(self._flying) <= WINDOW // 2:
            self._is_pumping = True
            self._office.background.spawn(self._pump_all())

    async def _pump_all(self) -> None:
        try:
            while self._sent < self._last and self._has_room():
                await persistently(self._pump_some)
        finally:
            self._is_pumping = False

    async def _pump_some(self) -> None:
        sent, last = self._sent, self._last
        messages = await self._frames.read_on(f"{self.prefix}.*", sent, max(WINDOW - len(self._flying), 1))
        if not messages or messages[0].sequence > last:  # An operator has purged them.
            for position in [each for each in self.waiting if sent < each <= last]:
                self._remove(position)
            if self._sent == sent:
                self._sent = last
            return
        for message in messages:
            position, parsed, key = message.sequence, envelope.parse(message.data), None
            if position > last:
                return
            try:
                if position in self.waiting:
                    key = await self._signer(parsed)
            except DropError as error:
                self._office.drops.add(error, parsed.body)
                self._remove(position)
            if self._sent != sent or not self._has_room():
                return
            if key:
                self._deliver(position, message.data, key)
            self._sent = sent = position

    async def _signer(self, message: Parsed) -> SessionKey:
        """While it waited, the role may have got a new party or tighter limits."""
        key = await self._office.roster.keys.find(message.body.key_id)
        if self._office.roster.is_revoked(key.fingerprint):
            raise DropError("revoked", "its sender was revoked while it waited")
        if self._link:
            check_parameters(self._contract(), self._role, message.payload())
        return key
