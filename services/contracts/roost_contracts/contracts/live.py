"""An open contract in a node's memory: its inboxes, its senders' order, and what its parties have been told."""

import asyncio
import secrets
from typing import Literal

from roost_contracts.members.authority import Authority
from roost_contracts.storage import now_ms
from roost_contracts.traffic.inbox import Inbox, Office
from roost_contracts.traffic.links import Link, Links
from roost_contracts.traffic.order import Order
from roost_domain.events import Record
from roost_domain.relay import envelope
from roost_domain.relay.contract import Contract
from roost_domain.relay.link_pb2 import DATA, NOTICE, Body, Delivery, Packet
from roost_domain.relay.resources import ContractView, Notice, render_contract
from roost_domain.relay.values import Json, canonical
from roost_platform.background import persistently
from roost_platform.repository import Origin

SAVE_SECONDS = 0.25
_UNSAVED_NUMBERS = 1_000_000


class Cursor(Record):
    """Stored under `cursor.<contract>`."""

    format: Literal[1] = 1
    handled: dict[str, int] = {}
    """By role."""
    sequences: dict[str, int] = {}
    """By member."""


class Live:
    def __init__(self, office: Office, contract: Contract, span_id: str) -> None:
        self.contract, self.span_id = contract, span_id
        self.is_home = contract.home == office.node
        self.is_restored = False
        self.pushed: dict[str, int] = {}
        """At its home: how much of it each other node has."""
        self.pushing: set[str] = set()
        self.silent: list[str] = []
        """Roles, in a contract that has a fallback."""
        self.last_inputs: dict[str, bytes] = {}
        """Each member's latest span, by which an input that comes again is known."""
        self.lock = asyncio.Lock()
        self.is_stale = False
        """An append failed, so the stream may be ahead."""
        self.alarm: asyncio.TimerHandle | None = None
        self.completing: tuple[int, float] | None = None
        """While a `complete` waits: the fewest messages that have been left, and since when."""
        self.inboxes = {role: Inbox(office, lambda: self.contract, role) for role in self.contract.parties}
        self._office = office
        self._kept = office.storage.kept
        self._orders: dict[str, Order] = {}
        self._told: dict[str, tuple[Link | None, object]] = {}
        self._held: set[str] = set()
        self._commands: dict[str, tuple[Json, Link | None]] = {}
        """The fallback's last for each role, and the link that it went over."""
        self._commanded = 0
        self._saved = Cursor()
        self._saving = asyncio.Lock()
        self._will_save = False

    async def restore(self) -> None:
        contract, frames = self.contract, self._office.storage.frames
        if stored := await self._kept.last(f"{self._kept.prefix}.cursor.{contract.id}"):
            self._saved = Cursor.model_validate_json(stored.data)
        for role, party in contract.parties.items():
            last = self._saved.sequences.get(party.member, 0)
            if contract.established_at is not None:
                await self.inboxes[role].restore(self._saved.handled.get(role, 0))
                sent_by = (
                    f"{frames.prefix}.{contract.proposal.session_id}.{contract.id}.*.{party.member.rpartition('/')[2]}"
                )
                if frame := await frames.last(sent_by):
                    last = max(last, envelope.parse(frame.data).body.sequence)
            self._orders[party.member] = Order(max(last, contract.sequences.get(party.member, 0)))
            if contract.established_at is not None and contract.nodes_ever != {self._office.node}:
                self._orders[party.member].skip_to(max(now_ms() * 1000, last + _UNSAVED_NUMBERS))
        if contract.established_at is not None and contract.proposal.fallback_module:
            self.is_restored, self._held = True, set(contract.parties)  # Until it is known whether that is engaged.

    def move_to(self, contract: Contract, span_id: str) -> None:
        before, self.contract, self.span_id = self.contract, contract, span_id
        for role, inbox in self.inboxes.items():
            if is_changed := before.parties[role] != contract.parties[role]:
                self.silent = [each for each in self.silent if each != role]
            if is_changed or not self._takes_data(role):
                inbox.connect(None)
            if not self.is_local(role):
                inbox.abandon()

    def is_local(self, role: str) -> bool:
        return role in self.contract.parties and self.contract.parties[role].node == self._office.node

    def hold(self, roles: set[str]) -> None:
        """For the fallback. These, and no others, are given no messages."""
        self._held = roles
        for role in roles & self.inboxes.keys():
            self.inboxes[role].connect(None)

    def command(self, role: str, data: Json) -> None:
        """The fallback's command goes ahead of the inbox, and again over each new link until another replaces it."""
        self._commands[role] = data, None

    def order_of(self, member: str) -> Order:
        return self._orders.get(member) or self._orders.setdefault(member, Order())

    def _takes_data(self, role: str) -> bool:
        is_running = self.contract.phase == "ESTABLISHED" and not self._office.is_stopped()
        return is_running and self.contract.has_agreed(role) and role not in self._held

    @property
    def origin(self) -> Origin:
        """Its latest record."""
        return Origin(self.contract.proposal.session_id, self.span_id)

    def wants(self, member: str) -> bool:
        """Whether a sleeping party has something to do."""
        role = self.contract.role_of(member)
        if role is None or not self.contract.is_open or role in self.contract.lost:
            return False
        if self._takes_data(role):
            missed_news = member in self._told and self._told[member][1] != _gist(
                render_contract(self.contract), member
            )
            return missed_news or bool(self.inboxes[role].waiting)
        answer = self.contract.standing.answers.get(role)
        return answer is None or answer.status == "pending"

    def publish(self, links: Links, authority: Authority) -> None:
        """Tell each party what has changed for it, and then let data flow to those that may have it."""
        view, contract = render_contract(self.contract), self.contract
        hashes = {each.member: each.capability_hash for each in view.parties if self.is_local(each.role)}
        for member in hashes.keys() | self._told.keys():
            link, gist = links.of(member), _gist(view, member)
            if link and self._told.get(member) != (link, gist):
                self._told[member] = link, gist
                self._notify(link, view, hashes.get(member, "00" * 32), authority)
            if member not in hashes:
                del self._told[member]
        for role, party in contract.parties.items():
            link = links.of(party.member) if self.is_local(role) else None
            link = link if link and link.fingerprint == party.fingerprint else None
            data, told = self._commands.get(role, ({}, link))
            if link and link is not told and role in contract.consenting and contract.is_open:
                self._commands[role] = data, link
                self._command(link, role, data, authority)
            self.inboxes[role].connect(link if self._takes_data(role) else None)

    def _notify(self, link: Link, view: ContractView, capability_hash: str, authority: Authority) -> None:
        notice = Notice(contract=view, sequence=self.order_of(link.member).highest).as_bytes()
        body = Body(kind=NOTICE, sequence=view.records, span_id=bytes.fromhex(self.span_id), payload=notice)
        link.send(Packet(envelope=self._sealed(body, link, capability_hash, authority)))

    def _command(self, link: Link, role: str, data: Json, authority: Authority) -> None:
        self._commanded = max(self._commanded + 1, now_ms() * 1000)
        ids = {"span_id": secrets.token_bytes(envelope.SPAN_BYTES), "causality_id": bytes.fromhex(self.span_id)}
        body = Body(kind=DATA, sequence=self._commanded, receiver=role, payload=canonical(data), **ids)  # type: ignore[arg-type]
        raw = self._sealed(body, link, self.contract.parties[role].capability_hash, authority)
        link.send(Packet(delivery=Delivery(contract_id=self.contract.id, restart=role in self._held, envelope=raw)))

    def _sealed(self, body: Body, link: Link, capability_hash: str, authority: Authority) -> bytes:
        (signer, key), contract = authority.session(), self.contract
        body.session_id, body.contract_id = bytes.fromhex(contract.proposal.session_id), contract.id
        body.capability_hash, body.negotiation_ttl = bytes.fromhex(capability_hash), contract.negotiation_ttl
        body.token.expires_at, body.token.nonce = now_ms() + envelope.LIFE_MS, secrets.token_bytes(envelope.NONCE_BYTES)
        link.introduce(key)
        return envelope.seal(body, signer)

    def save_soon(self) -> None:
        """Acknowledgements come with every message, so they are stored in batches."""

        async def later() -> None:
            await asyncio.sleep(SAVE_SECONDS)
            self._will_save = False
            await persistently(self.save)

        if not self._will_save:
            self._will_save = True
            self._office.background.spawn(later())

    async def save(self) -> Cursor:
        async with self._saving:
            cursor = Cursor(
                handled={role: inbox.handled for role, inbox in self.inboxes.items()},
                sequences={member: order.last for member, order in self._orders.items()},
            )
            if cursor != self._saved and self.contract.is_open:
                subject = f"{self._kept.prefix}.cursor.{self.contract.id}"
                await self._kept.append(subject, cursor.as_bytes(), {})
                self._saved = cursor
            return self._saved

    async def forget(self) -> None:
        """After its end."""
        async with self._saving:
            if self._saved.handled or self._will_save:
                await self._kept.purge(f"{self._kept.prefix}.cursor.{self.contract.id}")
                await self._kept.purge(f"{self._kept.prefix}.state.{self.contract.id}.*")


def _gist(view: ContractView, member: str) -> object:
    """What a party must hear of. The others' answers are not among it, until they decide something."""
    own = next(((each.answer, each.problems, each.limits) for each in view.parties if each.member == member), None)
    phase = "NEGOTIATING" if view.state == "PROPOSED" else view.state
    return phase, view.round, view.terms, own, [(each.fingerprint, each.capability_hash) for each in view.parties]
