"""An agent: a key, what it can do, and its handlers."""

import asyncio
import logging
import os
import selectors
import signal
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from functools import partial
from typing import Any, Self, TypeVar

from cryptography.hazmat.primitives.asymmetric.rsa import RSAPrivateKey

from roost import _payloads, _wire
from roost.relay import _probes
from roost.relay._client import RelayClient
from roost.relay._contract import Contract, Message, Proposal, cause
from roost.relay._grants import Grant
from roost.relay._identity import Identity, load_key
from roost.relay._link import Link, logger
from roost.relay._resources import H, Listening, Resources
from roost.relay._seat import Handlers, Seat
from roost.relay._work import Tasks
from roost_domain.errors import InvalidError, RoostError
from roost_domain.relay.capabilities import Capability
from roost_domain.relay.envelope import DropError
from roost_domain.relay.identity import ROTATE_AFTER_MS, check_bits
from roost_domain.relay.link_pb2 import NOTICE, Packet
from roost_domain.relay.resources import ContractView, Notice
from roost_domain.relay.rnp_messages import ResourceAllocation, ResourceRequest
from roost_domain.resources import DEFAULT_ATESPACE

M = TypeVar("M", bound=Callable[[Message], Any])
P = TypeVar("P", bound=Callable[[Proposal], Any])
C = TypeVar("C", bound=Callable[[Contract], Any])
_STOP_SECONDS = 5


class Agent:
    """`key` is an RSA key or its PEM file. Without one, each run makes its own, and its contracts renegotiate.

    In a Task, the name, the atespace, the node and the token all come from the Task.
    """

    def __init__(
        self,
        name: str | None = None,
        key: str | os.PathLike[str] | RSAPrivateKey | None = None,
        *,
        node: str | None = None,
        token: str | None = None,
        atespace: str = DEFAULT_ATESPACE,
        root: str | None = None,
        metadata: Mapping[str, Any] | None = None,
        rotate_seconds: float = ROTATE_AFTER_MS / 1000,
    ) -> None:
        if not 0 < rotate_seconds * 1000 <= ROTATE_AFTER_MS:
            raise InvalidError("rotate_seconds must be over zero, and at most an hour")
        self._name = name and _wire.segment(name)
        self._key = key if key is None or isinstance(key, RSAPrivateKey) else load_key(key)
        if self._key:
            check_bits(self._key.key_size)
        self._connect = partial(RelayClient, node, token, atespace=atespace, root=root)
        self._metadata = dict(metadata or {})
        self._rotate_ms = rotate_seconds * 1000
        self._handlers = Handlers()
        self._listening = Listening()
        self._running: _Running | None = None
        self._entered: AbstractAsyncContextManager[Any] | None = None

    def declare(
        self, function: str, *, constraints: Mapping[str, Any] | None = None, context: Mapping[str, Any] | None = None
    ) -> Capability:
        """Declare a capability that takes no messages, such as a sensor's."""
        if self._running or function in self._handlers.capabilities:
            raise InvalidError(f"declare {function} once, before the agent runs")
        capability = _payloads.checked(
            Capability, function=function, constraints=constraints or {}, context=context or {}
        )
        self._handlers.capabilities[function] = capability, None
        return capability

    def capability(
        self, function: str, *, constraints: Mapping[str, Any] | None = None, context: Mapping[str, Any] | None = None
    ) -> Callable[[M], M]:
        """Declare a capability, with the handler of its messages. What the handler returns is sent to the next role."""
        capability = self.declare(function, constraints=constraints, context=context)

        def register(handler: M) -> M:
            self._handlers.capabilities[function] = capability, handler
            return handler

        return register

    def on_proposal(self, handler: P) -> P:
        """It returns None to accept, a Counter or a Reject. Without one, every proposal is accepted."""
        self._handlers.on_proposal = handler
        return handler

    def on_established(self, handler: C) -> C:
        """It runs once for each contract, beside the other handlers, and is cancelled a second after the end."""
        self._handlers.on_established = handler
        return handler

    def on_resource_request(self, resource: str) -> Callable[[H], H]:
        """The handler gets each ResourceRequest, and returns None to accept, a CounterOffer or a Reject."""
        return self._listening.decorator(resource, ResourceRequest, is_running=bool(self._running))

    def on_resource_allocated(self, resource: str) -> Callable[[H], H]:
        """The handler gets each ResourceAllocation."""
        return self._listening.decorator(resource, ResourceAllocation, is_running=bool(self._running))

    def resource(
        self, name: str, *, priority: int = 0, timeout: float = 60, lease: float = 15
    ) -> AbstractAsyncContextManager[Grant]:
        """Hold it for the block. If the lease cannot be kept, the block is interrupted and raises GrantLostError."""
        return self._run().resources.hold(name, priority, timeout, lease)

    @property
    def member(self) -> str:
        """ATESPACE/NAME."""
        return self._run().identity.member

    @property
    def client(self) -> RelayClient:
        return self._run().client

    @property
    def contracts(self) -> list[Contract]:
        """The open ones that it is a party to."""
        return [each.contract for each in self._run().seats.values()]

    async def propose(self, intent: str, **fields: Any) -> ContractView:
        """As `RelayClient.propose`, but caused by what the running handler was given, and in that session."""
        if why := cause.get():
            fields = {"session_id": why.session_id, "causality_id": why.span.hex()} | fields
        return await self.client.propose(intent, **fields)

    def run(self) -> None:
        """Serve until SIGINT or SIGTERM. A refusal ends the program with its message."""
        logging.basicConfig(level=logging.INFO, format="%(levelname)s %(message)s")

        async def until_signalled() -> None:
            serving = asyncio.create_task(self.serve())
            for number in (signal.SIGINT, signal.SIGTERM):
                asyncio.get_running_loop().add_signal_handler(number, serving.cancel)
            with suppress(asyncio.CancelledError):
                await serving

        try:
            # After a restore, gVisor's epoll can report a closed socket for ever, and a Task would never rest.
            with asyncio.Runner(loop_factory=lambda: asyncio.SelectorEventLoop(selectors.PollSelector())) as runner:
                runner.run(until_signalled())
        except RoostError as error:
            raise SystemExit(f"Error: {error}") from None

    async def serve(self) -> None:
        """Until cancelled. It waits out a node's absence, and raises if it is revoked or replaced."""
        async with self._linked() as running:
            await asyncio.shield(running.linking)

    async def __aenter__(self) -> Self:
        """Returns once it is linked. If it is revoked or replaced later, leaving the block raises that."""
        entered = self._linked()
        await entered.__aenter__()
        self._entered = entered
        return self

    async def __aexit__(self, *_: object) -> None:
        assert self._entered is not None
        await self._entered.__aexit__(None, None, None)

    def _run(self) -> "_Running":
        if self._running is None:
            raise InvalidError("the agent is not running; use it in a handler, or inside `async with agent:`")
        return self._running

    @asynccontextmanager
    async def _linked(self) -> AsyncIterator["_Running"]:
        if self._running:
            raise InvalidError("the agent is running already")
        running = self._running = _Running(self)
        try:
            await running.wait_for_link()
            logger.info("%s is linked", running.identity.member)
            yield running
            if running.linking.done():
                running.linking.result()
        finally:
            await running.close()
            self._running = None


class _Running:
    def __init__(self, agent: Agent) -> None:
        self.client = agent._connect()
        self.seats: dict[str, Seat] = {}
        self._handlers = agent._handlers
        capabilities = [each for each, _ in self._handlers.capabilities.values()]
        self.identity = Identity(
            self.client, agent._name, agent._key, capabilities, agent._metadata, agent._rotate_ms, self._leave_all
        )
        self._link = Link(self.client._http, self.identity, self._hear)
        self._tasks = Tasks()
        self._answer_probe = _probes.start(self._link, self.seats)
        self.resources = Resources(agent._listening, self._link, self.identity, self._tasks)
        self._noticed: set[str] = set()
        self._is_stopping = False
        self.linking = asyncio.create_task(self._link.run(self._noticed.clear))
        self.linking.add_done_callback(lambda _: self._leave_all())
        self.linking.add_done_callback(lambda _: self.resources.end())

    async def wait_for_link(self) -> None:
        linked = asyncio.create_task(self._link.is_up.wait())
        try:
            await asyncio.wait((linked, self.linking), return_when=asyncio.FIRST_COMPLETED)
        finally:
            linked.cancel()
        if self.linking.done():
            self.linking.result()

    async def close(self) -> None:
        """Handlers at work get a moment to finish, so that their messages do not come again."""
        self._is_stopping = True
        for seat in self.seats.values():
            seat.stop()
        if handling := [each.handling for each in self.seats.values() if each.handling]:
            await asyncio.wait(handling, timeout=_STOP_SECONDS)
        for task in (tasks := [self.linking, *self._tasks]):
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        await self.client.close()

    def _leave_all(self) -> None:
        while self.seats:
            self.seats.popitem()[1].leave(None, at_once=True)

    def _hear(self, packet: Packet) -> None:
        if packet.HasField("resource"):  # A handler that is finishing may need its lease.
            self.resources.hear(packet.resource)
            return
        if self._is_stopping:
            return
        if packet.HasField("delivery"):
            if seat := self.seats.get(packet.delivery.contract_id):
                seat.deliver(packet.delivery)
        elif packet.HasField("envelope"):
            self._notice(packet.envelope)
        elif packet.HasField("probe"):
            self._answer_probe(packet.probe)
        else:
            self.resources.linked()
            for id in self.seats.keys() - self._noticed:
                self._tasks.spawn(self._catch_up(self.seats.pop(id)))

    async def _catch_up(self, seat: Seat) -> None:
        """The contract ended, or went on without this agent, while the link was down."""
        view = None
        try:
            with suppress(RoostError):
                view = await self.client.contract(seat.contract.id)
        finally:
            seat.leave(view)

    def _notice(self, raw: bytes) -> None:
        parsed, key = self._link.checked(raw)
        if parsed.body.kind != NOTICE or not key.member.startswith("node:"):
            raise DropError("forged", "a notice is not signed by a node")
        notice = Notice.model_validate_json(parsed.body.payload, extra="ignore")
        view, me = notice.contract, self.identity
        party = next(
            (each for each in view.parties if (each.member, each.fingerprint) == (me.member, me.fingerprint)), None
        )
        if party is None or party.answer in ("rejected", "failed") or view.state == "TERMINATED":
            self._noticed.discard(view.contract_id)
            if seat := self.seats.pop(view.contract_id, None):
                seat.leave(view)
            return
        self._noticed.add(view.contract_id)
        if view.contract_id not in self.seats:
            contract = Contract(view, party, self._link, me, self.client)
            self.seats[view.contract_id] = Seat(contract, self._link, self._handlers, self._tasks)
        self.seats[view.contract_id].update(view, party, notice.sequence, parsed.body.span_id)
