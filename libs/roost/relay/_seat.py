"""Runs an agent's handlers for one contract: answers its proposals, and handles its messages one at a time."""

import asyncio
from collections import deque
from collections.abc import Coroutine
from dataclasses import dataclass, field
from typing import Any

from roost.relay._contract import Cause, Contract, ContractEndedError, Counter, Message, Proposal, Reject, cause
from roost.relay._link import Link, logger
from roost.relay._timing import Durations
from roost.relay._work import Handler, Tasks, call
from roost_domain.relay.capabilities import Bounds, Capability
from roost_domain.relay.envelope import DropError, Parsed
from roost_domain.relay.identity import node_id
from roost_domain.relay.link_pb2 import DATA, Delivery, Handled, Packet
from roost_domain.relay.resources import ContractView, PartyView

MAX_ATTEMPTS = 3
FALLBACK = "(fallback)"
"""The `sender_role` of its commands. No role can have this name."""
_MAX_QUEUED = 1024
_STUCK_SECONDS = 0.2


@dataclass
class Handlers:
    capabilities: dict[str, tuple[Capability, Handler | None]] = field(default_factory=dict)
    """By function."""
    on_proposal: Handler | None = None
    on_established: Handler | None = None


def _named(error: Exception) -> str:
    """Its message could hold a secret, so only the agent's own log gets that."""
    return f"its handler raised {type(error).__name__}"


class Seat:
    def __init__(self, contract: Contract, link: Link, handlers: Handlers, tasks: Tasks) -> None:
        self.contract = contract
        self.durations = Durations()
        self._link = link
        self._handlers = handlers
        self._tasks = tasks
        self._answered: object = None
        self._answering: asyncio.Task[None] | None = None
        self._conducting: asyncio.Task[None] | None = None
        self._conducted_badly = 0
        self.handling: asyncio.Task[None] | None = None
        self._queue: deque[Delivery] = deque()
        self._commands: deque[Delivery] = deque(maxlen=64)
        """The fallback's, which go first."""
        self._obeying = asyncio.Lock()
        self._overtaking: asyncio.Task[None] | None = None
        self._cause: Cause | None = None
        """Of the message that is being handled."""
        self._is_halted = False
        """After a failure, nothing is handled until the node starts again from the message that failed."""
        self._handled = 0
        self._failures = (0, 0)
        self._sequences: dict[str, int] = {}
        self._limits = Bounds({})

    def update(self, view: ContractView, party: PartyView, sequence: int, span: bytes) -> None:
        contract = self.contract
        contract.view, contract.party, contract._span = view, party, span
        contract._sequence = max(contract._sequence, sequence)
        self._limits = Bounds(party.limits)
        if party.answer == "accepted":
            self._answered = None
        if view.state != "ESTABLISHED":
            self._queue.clear()
        elif party.answer == "accepted" and self._handlers.on_established and self._conducting is None:
            self._conducting = self._spawn(self._conduct(self._handlers.on_established, span))
        self._answer_soon()

    def leave(self, view: ContractView | None, *, at_once: bool = False) -> None:
        """A message's handler may finish, unless it is `at_once`."""
        self.contract.view = view or self.contract.view
        self.contract._is_over.set()
        self.stop()
        for task in (self._answering, *((self.handling, self._overtaking) if at_once else ())):
            if task:
                task.cancel()
        if self._conducting:  # A moment's grace, so that it can see the end that it waits for, or has brought about.
            asyncio.get_running_loop().call_later(0 if at_once else 1, self._conducting.cancel)

    def stop(self) -> None:
        self._queue.clear()
        self._is_halted = True

    def deliver(self, delivery: Delivery) -> None:
        if delivery.restart:
            self._queue.clear()
            self._is_halted = self._is_halted and not delivery.position
        if len(self._queue) >= _MAX_QUEUED:
            raise DropError("too_large", "the node sends more than its window")
        if delivery.position and self._is_halted:
            return
        (self._queue if delivery.position else self._commands).append(delivery)
        if self.handling is None or self.handling.done():
            self.handling = self._spawn(self._handle_all())
        elif self._commands and (self._overtaking is None or self._overtaking.done()):
            self._overtaking = self._spawn(self._overtake())

    def _spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        async def guarded() -> None:
            try:
                with self._link.working():
                    await work
            except ContractEndedError:
                pass
            except Exception:
                logger.exception("contract %s: the agent could not go on", self.contract.id)

        task = self._tasks.spawn(guarded())
        task.add_done_callback(lambda _: work.close())  # It may have been cancelled before it began.
        return task

    def _answer_soon(self) -> None:
        if self.contract.party.answer in ("pending", "malformed") and (not self._answering or self._answering.done()):
            self._answering = self._spawn(self._answer_all())

    async def _answer_all(self) -> None:
        contract = self.contract
        while (party := contract.party).answer in ("pending", "malformed"):
            view, basis = contract.view, contract.view.basis
            if self._answered == (basis, party.problems):
                return
            self._answered = basis, party.problems
            cause.set(Cause(view.session_id, contract._span))
            try:
                answer = await self._decide(
                    Proposal(contract, view.intent, party.role, view.round, view.terms, party.problems)
                )
                if view is contract.view or basis == contract.view.basis:
                    await contract._answer(answer, basis)
            except ContractEndedError:
                raise
            except Exception as error:
                logger.exception("contract %s: answering the proposal failed, so it is rejected", contract.id)
                await contract._answer(Reject(_named(error)), contract.view.basis)

    async def _decide(self, proposal: Proposal) -> Counter | Reject | None:
        party = self.contract.party
        declared = self._handlers.capabilities.get(party.capability.function)
        if declared is None or declared[0].hash != party.capability_hash:
            return Reject("this agent has no such capability")
        answer = await call(self._handlers.on_proposal, proposal) if self._handlers.on_proposal else None
        if answer is not None and not isinstance(answer, Counter | Reject):
            raise TypeError(f"on_proposal returned a {type(answer).__name__}; return None to accept, Counter or Reject")
        return answer

    async def _conduct(self, handler: Handler, span: bytes) -> None:
        cause.set(Cause(self.contract.view.session_id, span))
        try:
            await call(handler, self.contract)
        except ContractEndedError:
            raise
        except Exception as error:
            logger.exception("contract %s: on_established failed", self.contract.id)
            self._conducted_badly += 1
            if self._conducted_badly < MAX_ATTEMPTS:
                self._conducting = None  # It starts again once the contract is established anew.
                await self._report(error)
            else:
                await self.contract._answer(Reject(_named(error)), self.contract.view.basis)

    async def _report(self, error: Exception) -> None:
        self.stop()
        await self.contract.report_error(_named(error))
        self._answered = None
        self._answer_soon()

    async def _handle_all(self) -> None:
        while self._commands or self._queue:
            if self._commands or self._obeying.locked():
                await self._obey_all()
                continue
            delivery = self._queue.popleft()
            if delivery.position > self._handled and not await self._handle(delivery):
                continue
            self._handled = max(self._handled, delivery.position)
            await self._link.send(Packet(handled=Handled(contract_id=self.contract.id, position=delivery.position)))

    async def _overtake(self) -> None:
        """A handler that sends to a node out of reach waits for the whole partition, and a hold must not."""
        while self._commands and not self.contract._is_over.is_set():
            await asyncio.sleep(_STUCK_SECONDS)
            if self._cause and self._cause.sent and any(each.locked() for each in self.contract._channels.values()):
                await self._obey_all()

    async def _obey_all(self) -> None:
        async with self._obeying:
            while self._commands:
                await self._obey(self._commands.popleft())

    async def _obey(self, delivery: Delivery) -> None:
        """A command that fails is not tried again: the fallback renews what must last."""
        try:
            parsed, message, handler = self._open(delivery.envelope)
            self._sequences[message.sender] = parsed.body.sequence
            cause.set(Cause(self.contract.view.session_id, parsed.body.causality_id))
            await call(handler, message)
        except Exception:
            logger.exception("contract %s: the fallback's command failed", self.contract.id)

    async def _handle(self, delivery: Delivery) -> bool:
        """Whether it is done with."""
        contract = self.contract
        try:
            parsed, message, handler = self._open(delivery.envelope)
        except DropError as error:
            logger.warning("contract %s: dropped a message (%s)", contract.id, error)
            return True
        self._cause = Cause(contract.view.session_id, parsed.body.span_id, is_message=True)
        cause.set(self._cause)
        try:
            with self.durations.timing():
                result = await call(handler, message)
            if result is not None:
                await contract.send(result)
        except ContractEndedError:
            raise
        except Exception as error:
            attempts = self._failures[1] + 1 if self._failures[0] == delivery.position else 1
            self._failures = delivery.position, attempts
            logger.exception("contract %s: attempt %d of %d at a message failed", contract.id, attempts, MAX_ATTEMPTS)
            if attempts < MAX_ATTEMPTS:
                await self._report(error)
                return False
        finally:
            self._cause = None
        self._sequences[message.sender] = parsed.body.sequence
        return True

    def _open(self, raw: bytes) -> tuple[Parsed, Message, Handler]:
        """The node has checked all this. It is checked again, so that the agent need not trust the node."""
        contract = self.contract
        parsed, key = self._link.checked(raw)
        body = parsed.body
        if (body.kind, body.contract_id, body.receiver) != (DATA, contract.id, contract.role):
            raise DropError("no_contract", "it is not data for this role in this contract")
        role = next(
            (each.role for each in contract.view.parties if key.fingerprint in contract._keys_of(each.role)), None
        )
        if key.member == node_id(contract.party.node) and contract.view.fallback_strategy:
            role = FALLBACK
        if role is None:
            raise DropError("not_a_party", "its sender is no party")
        if body.sequence <= self._sequences.get(body.sender, 0):
            raise DropError("replayed", "it has been handled")
        capability, handler = self._handlers.capabilities.get(contract.party.capability.function, (None, None))
        if capability is None or handler is None:
            raise DropError("outside_capability", "the agent has no handler for it")
        data = parsed.payload()
        if breach := capability.bounds.breach(data) or self._limits.breach(data):
            raise DropError("outside_limits", breach)
        return parsed, Message(contract, data, body.sender, role, body.span_id.hex(), body.causality_id.hex()), handler
