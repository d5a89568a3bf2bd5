"""A contract as one of its parties has it, and what handlers are given and may answer."""

import asyncio
import hashlib
import json
import os
from base64 import b64decode
from collections import defaultdict
from collections.abc import Mapping
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from roost.relay._client import RelayClient
from roost.relay._identity import Identity
from roost.relay._link import Link
from roost.relay._timing import off_the_clock
from roost_domain.errors import ConflictError, InvalidError, TooLargeError
from roost_domain.relay import envelope, link_pb2
from roost_domain.relay.abi import Problem
from roost_domain.relay.envelope import MAX_PAYLOAD_BYTES, SPAN_BYTES, DropError
from roost_domain.relay.identity import UntrustedError, check_credential
from roost_domain.relay.judging import MAX_INPUT_BYTES, MAX_INPUT_DEPTH
from roost_domain.relay.resources import MAX_STATE_BYTES, ContractView, PartyView
from roost_domain.relay.values import Json, check_json, parse_object
from roost_domain.units import format_bytes

_MAX_REASON_CHARS = 500
_MAX_BUSY_PAUSE = 0.5


class ContractEndedError(ConflictError):
    """The contract has ended, or goes on without this agent."""

    code = "contract_ended"


@dataclass
class Cause:
    """What the running handler was given. All that it sends follows from that."""

    session_id: str
    span: bytes
    is_message: bool = False
    sent: dict[str, int] = field(default_factory=lambda: defaultdict(int))

    def next_span(self, channel: str) -> bytes:
        """A message's handler gives the same spans if it runs again, so the node knows a repeat."""
        if not self.is_message:
            return os.urandom(SPAN_BYTES)
        self.sent[channel] += 1
        return hashlib.sha256(self.span + f"{channel} {self.sent[channel]}".encode()).digest()[:SPAN_BYTES]


cause: ContextVar[Cause | None] = ContextVar("cause", default=None)


@dataclass(frozen=True)
class Counter:
    """An answer to a proposal: yes, on these terms. The standard contract needs `resource_requirement.cpu_cores`."""

    terms: Mapping[str, Any]


@dataclass(frozen=True)
class Reject:
    reason: str = ""


@dataclass(frozen=True)
class Proposal:
    contract: "Contract"
    intent: str
    role: str
    round: int
    terms: Json
    problems: list[Problem]
    """What was wrong with this agent's last counter-proposal."""


@dataclass(frozen=True)
class Message:
    """Its sender's signature has been checked."""

    contract: "Contract"
    data: Json
    sender: str
    """The member."""
    sender_role: str
    span_id: str
    causality_id: str


def encode(data: Mapping[str, Any], limit: int) -> bytes:
    """The node would drop a bad payload in silence, so it is refused here."""
    try:
        payload = json.dumps(data, allow_nan=False, separators=(",", ":")).encode()
        if len(payload) <= limit:
            parse_object(payload)
            return payload
    except (TypeError, ValueError, RecursionError) as error:
        raise InvalidError(f"the data cannot be sent: {error}; give a dict of JSON values") from None
    raise TooLargeError(f"the data is over {format_bytes(limit)} as JSON; send it in parts")


class Contract:
    def __init__(
        self, view: ContractView, party: PartyView, link: Link, identity: Identity, client: RelayClient
    ) -> None:
        self.view = view
        """As of the last change that concerned this party."""
        self.party = party
        self._link = link
        self._identity = identity
        self._client = client
        self._sequence = 0
        self._span = b""
        self._is_over = asyncio.Event()
        self._turn = asyncio.Lock()
        self._channels: dict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    @property
    def id(self) -> str:
        return self.view.contract_id

    @property
    def role(self) -> str:
        return self.party.role

    @property
    def terms(self) -> Json:
        return self.view.terms

    @off_the_clock
    async def send(self, data: Mapping[str, Any], *, to: str | None = None) -> None:
        """To a role; by default to those that the intent names. Returns once the node has stored it, or dropped it.

        While the contract pauses, the node holds what is sent. If too much is held, this waits.
        """
        others = {each.role: each for each in self.view.parties if each.role != self.role}
        roles = [to] if to is not None else self.party.sends_to
        if not roles or not others.keys() >= set(roles):
            known = ", ".join(others) or "none"
            raise InvalidError(
                f"the {self.role} must say which role it sends to, with to=; the other roles are: {known}"
            )
        payload = encode(data, MAX_PAYLOAD_BYTES)
        for role in roles:
            await self._send(link_pb2.DATA, payload, others[role])

    async def publish(self, state: Mapping[str, Any]) -> None:
        """Replace this party's intermediate state, which the others can read."""
        payload = encode(state, MAX_STATE_BYTES)
        try:
            check_json(json.loads(payload), MAX_STATE_BYTES)
        except ValueError as error:
            raise InvalidError(f"the state cannot be published: {error}") from None
        await self._send(link_pb2.STATE, payload)

    async def states(self) -> dict[str, Json]:
        """What each role last published. Every signature is checked."""
        states = {}
        for each in await self._client.states(self.id):
            key = check_credential(each.credential, self._identity.root)
            try:
                parsed = envelope.parse(b64decode(each.envelope))
                parsed.check_signature(key)
                if (parsed.body.kind, parsed.body.contract_id) != (link_pb2.STATE, self.id):
                    raise DropError("no_contract", "it is not this contract's")
                if key.fingerprint not in self._keys_of(each.role):
                    raise DropError("not_a_party", "another signed it")
                states[each.role] = parsed.payload()
            except DropError as error:
                raise UntrustedError(f"the state of the {each.role} cannot be trusted: {error.detail}") from None
        return states

    async def complete(self, result: Any = None) -> None:
        """End the contract as completed, once the other parties have handled what they were sent."""
        await self._input({"type": "complete", "data": result})

    async def report_error(self, reason: str) -> None:
        """Start a renegotiation, with a substitute if one qualifies. The reason goes into the history."""
        await self._input({"type": "error", "reason": reason[:_MAX_REASON_CHARS]})

    async def counter(self, terms: Mapping[str, Any]) -> None:
        """Propose other terms. In an established contract, this starts a renegotiation."""
        await self._answer(Counter(terms), self.view.basis)

    async def signal(self, data: Any) -> None:
        """Give the contract's module an input of its own kind. The standard module takes none."""
        await self._input({"type": "signal", "data": data})

    async def ended(self) -> ContractView:
        """Wait until the contract ends, or goes on without this agent."""
        await self._is_over.wait()
        return self.view

    def _keys_of(self, role: str) -> list[str]:
        return [key for each in self.view.parties if each.role == role for key in (each.fingerprint, *each.former_keys)]

    async def _answer(self, answer: Counter | Reject | None, basis: str) -> None:
        if isinstance(answer, Counter):
            said: Json = {"type": "counter_proposal", "counter_proposal": dict(answer.terms)}
        else:
            said = {"type": "reject", "reason": answer.reason[:_MAX_REASON_CHARS]} if answer else {"type": "accept"}
        await self._input(said | {"basis": basis})

    async def _input(self, said: Json) -> None:
        try:
            check_json(said, MAX_INPUT_BYTES, MAX_INPUT_DEPTH)
        except ValueError as error:
            raise InvalidError(f"the contract cannot take this {said['type']}: {error}") from None
        await self._send(link_pb2.INPUT, encode(said, MAX_PAYLOAD_BYTES), channel=f"input {said['type']}")

    @off_the_clock
    async def _send(
        self, kind: link_pb2.Kind, payload: bytes, to: PartyView | None = None, channel: str = "own state"
    ) -> None:
        channel, why = to.role if to else channel, cause.get() or Cause(self.view.session_id, self._span)
        body = link_pb2.Body(
            kind=kind,
            session_id=bytes.fromhex(self.view.session_id),
            contract_id=self.id,
            span_id=why.next_span(f"{self.id} {self.party.member} {channel}"),
            causality_id=why.span,
            receiver=to.role if to else "",
            receiver_capability_hash=bytes.fromhex(to.capability_hash) if to else b"",
            payload=payload,
        )
        pause = 0.01
        # A channel that must wait keeps its order, and lets the contract's other channels by.
        async with self._channels[channel]:
            while True:
                async with self._turn:
                    await self._link.is_up.wait()
                    if self._is_over.is_set():
                        fate = f"ended as {self.view.outcome}" if self.view.outcome else "goes on without this agent"
                        raise ContractEndedError(f"contract {self.id} {fate}")
                    body.sequence = self._sequence = self._sequence + 1
                    body.capability_hash = bytes.fromhex(self.party.capability_hash)
                    body.negotiation_ttl = self.view.negotiation_ttl
                    if await self._link.exchange(body):
                        return
                await asyncio.sleep(pause)
                pause = min(pause * 2, _MAX_BUSY_PAUSE)
