"""An agent's side of resource negotiation: its listeners, and its requests."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from typing import Any, TypeVar

from pydantic import BaseModel, TypeAdapter, ValidationError

from roost.relay._contract import Reject
from roost.relay._grants import Grant, Holding, new_claim
from roost.relay._identity import Identity
from roost.relay._link import Link, logger
from roost.relay._work import Tasks, call
from roost_domain.errors import ForbiddenError, InvalidError, UnavailableError
from roost_domain.relay import rnp_messages as rnp
from roost_domain.relay.link_pb2 import Packet
from roost_domain.relay.rnp_messages import Answer, ResourceAllocation, ResourceRequest, Status

H = TypeVar("H", bound=Callable[[Any], Any])
_MAX_HANDLERS_AT_WORK = 1024


@dataclass(frozen=True)
class CounterOffer:
    """An answer to a request for a resource: yes, but no sooner than this."""

    defer_ms: int

    def __post_init__(self) -> None:
        if not (isinstance(self.defer_ms, int) and 0 <= self.defer_ms <= rnp.MAX_DEFER_MS):
            raise InvalidError(f"defer_ms must be a whole number from 0 to {rnp.MAX_DEFER_MS}")


@dataclass
class Listening:
    handlers: dict[str, dict[type, Callable[[Any], Any]]] = field(default_factory=dict)

    def decorator(self, resource: str, kind: type, *, is_running: bool) -> Callable[[H], H]:
        if not isinstance(resource, str):
            raise InvalidError('name the resource, as in @agent.on_resource_request("gpu-0")')
        resource = rnp.name_at(*rnp.split(resource))
        if is_running or kind in self.handlers.get(resource, ()):
            raise InvalidError(f"give {resource} one handler of each kind, before the agent runs")
        if len({resource, *self.handlers}) > rnp.MAX_LISTENED:
            raise InvalidError(f"an agent can listen for {rnp.MAX_LISTENED} resources; use another agent")

        def register(handler: H) -> H:
            self.handlers.setdefault(resource, {})[kind] = handler
            return handler

        return register


def _answer(request: ResourceRequest, given: object) -> Answer:
    if given is None:
        return Answer(type="ACCEPT", round=request.round)
    if isinstance(given, CounterOffer):
        return Answer(type="COUNTER_OFFER", round=request.round, defer_ms=given.defer_ms)
    if isinstance(given, Reject):
        reason = given.reason[: rnp.MAX_REASON_CHARS].encode(errors="replace").decode()
        return Answer(type="REJECT", round=request.round, reason=reason)
    raise InvalidError(f"it returned a {type(given).__name__}; return None, a CounterOffer or a Reject")


class Resources:
    def __init__(self, listening: Listening, link: Link, identity: Identity, tasks: Tasks) -> None:
        self._handlers = listening.handlers
        self._link = link
        self._identity = identity
        self._tasks = tasks
        self._at_work = 0
        self._has_ended = False
        self._holdings: dict[str, Holding] = {}
        self._reader: TypeAdapter[ResourceRequest | ResourceAllocation | Status] | None = None

    @asynccontextmanager
    async def hold(self, resource: str, priority: int, timeout: float, lease: float) -> AsyncIterator[Grant]:
        self._refuse_a_task()
        claim = new_claim(resource, priority, timeout, lease)
        holding = self._holdings[claim.request_id] = Holding(claim, self._send)
        if self._has_ended:
            self.end()
        try:
            async with holding.held() as grant:
                yield grant
        finally:
            del self._holdings[claim.request_id]

    def linked(self) -> None:
        if self._handlers:
            self._refuse_a_task()
        if self._handlers or self._holdings:
            self._tasks.spawn(self._catch_up())

    def end(self) -> None:
        self._has_ended = True
        for holding in self._holdings.values():
            holding.fail(UnavailableError("the agent has stopped, or was revoked or replaced"))

    def hear(self, data: bytes) -> None:
        self._reader = self._reader or TypeAdapter(rnp.ToAgent)
        try:
            message = self._reader.validate_json(data)
        except ValidationError:
            return  # A newer node may have more to say.
        if not isinstance(message, Status):
            if self._at_work < _MAX_HANDLERS_AT_WORK:
                self._at_work += 1
                self._tasks.spawn(self._handle(message))
        elif holding := self._holdings.get(message.request_id):
            if holding.claim.resource == message.resource:
                holding.hear(message)
        elif message.state in ("queued", "granted"):  # Its release was lost.
            self._tasks.spawn(self._send(rnp.Release(resource=message.resource, request_id=message.request_id)))
        elif message.refusal and not message.request_id:
            logger.error("cannot listen for %s: %s", message.resource, message.refusal.message)

    def _refuse_a_task(self) -> None:
        if self._identity.task_id:
            raise ForbiddenError("a Task cannot negotiate resources, since it may sleep; use an agent outside")

    async def _catch_up(self) -> None:
        for resource in self._handlers:
            await self._send(rnp.Listen(resource=resource))
        for holding in list(self._holdings.values()):
            await holding.repeat()

    async def _handle(self, message: ResourceRequest | ResourceAllocation) -> None:
        handler = self._handlers.get(message.resource, {}).get(type(message))
        try:
            given = await call(handler, message) if handler else None
            if isinstance(message, ResourceRequest):
                await self._send(_answer(message, given))
        except Exception:
            logger.exception("the handler of %s for %s failed", message.type, message.resource)
            if isinstance(message, ResourceRequest):  # Silence would mean the same, but later.
                await self._send(_answer(message, None))
        finally:
            self._at_work -= 1

    async def _send(self, message: BaseModel) -> None:
        if self._link.is_up.is_set():  # Nothing may come before a link's hello.
            await self._link.send(Packet(resource=message.model_dump_json().encode()))
