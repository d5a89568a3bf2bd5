"""Carries out one resource's line: it asks the listeners, stores each grant, and only then tells of it."""

import asyncio
import math
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from pydantic import BaseModel

from roost_contracts.peers import Peers
from roost_contracts.resources.calls import Announce, Answers, Ask, Update, atespace_of
from roost_contracts.storage import SERVICE
from roost_domain.errors import RoostError, TimedOutError
from roost_domain.relay.grants import Handover, Resource
from roost_domain.relay.rnp import Request, Weights, judge
from roost_domain.relay.rnp_line import Line
from roost_domain.relay.rnp_messages import Claim, Release, ResourceAllocation, ResourceRequest, Status, refusing, split
from roost_platform.background import Background, Nudge, persistently
from roost_platform.repository import Repository

_TRAVEL_SECONDS = 0.1


@dataclass(frozen=True)
class Shared:
    """What all of an arbiter's desks work with."""

    log: Repository[Resource]
    peers: Peers
    background: Background
    weights: Weights
    timeout_ms: int
    listeners: Callable[[str, str], dict[str, int]]
    """How many each node has, for an atespace's resource."""
    on_idle: Callable[["Desk"], object]


class Desk:
    def __init__(self, shared: Shared, atespace: str, resource: str, stored: Resource | None) -> None:
        self.atespace = atespace
        self.resource = resource
        self.key = atespace, *split(resource)
        self.is_stored = stored is not None
        self.line = Line(stored or Resource(), shared.weights, time.monotonic())
        self._shared = shared
        self._changed = Nudge()
        self._working: asyncio.Task[None] | None = None
        self._is_storing = False
        self._untold: list[Request] = []
        """Negotiated just now: each is about to be granted, or else queued."""

    def wake(self) -> None:
        self._changed()
        if self._working is None or self._working.done():
            self._working = self._shared.background.spawn(self._work())

    def claim(self, node: str, member: str, claim: Claim) -> Status:
        line, now = self.line, time.monotonic()
        request = line.find((node, member, claim.request_id))
        if request is None and not claim.fence:
            request = line.enter(node, member, claim, now)
            self._shared.background.spawn(self._negotiate(request))
            self.wake()
        elif request is None or not line.renew(request, claim, now):
            return Status(resource=self.resource, request_id=claim.request_id, state="ended", fence=claim.fence)
        return self._status(request)

    def release(self, node: str, member: str, release: Release) -> Status:
        request = self.line.find((node, member, release.request_id))
        if request:
            self.line.leave(request)
            self.wake()
        is_due = request is not None and request in (self.line.holder, self.line.successor)  # Once it is stored.
        return Status(resource=self.resource, request_id=release.request_id, state="pending" if is_due else "ended")

    def _status(self, request: Request) -> Status:
        status = partial(Status, resource=self.resource, request_id=request.lease.request_id, fence=request.fence)
        if request is self.line.holder:
            return status(state="granted", sent_at=request.sent_at)
        if request.fence:
            return status(state="ended")
        return status(state="pending" if request.ready_at == math.inf else "queued")

    async def _negotiate(self, request: Request) -> None:
        shared, lease, holder = self._shared, request.lease, self.line.live_holder(time.monotonic())
        asked = ResourceRequest(
            resource=self.resource,
            requester=lease.member,
            priority=lease.priority,
            holder=holder.lease.member if holder else None,
            answer_within_ms=shared.timeout_ms,
        )
        ask, answers = Ask(atespace=self.atespace, request=asked), {}

        async def gather(node: str) -> None:
            with suppress(RoostError):  # The agents of a node that is out of reach are silent.
                given = await shared.peers.call(
                    node, "rnp_ask", ask, Answers, shared.timeout_ms / 1000 + _TRAVEL_SECONDS
                )
                answers.update({it: each for it, each in given.by_member.items() if atespace_of(it) == self.atespace})

        await asyncio.gather(*map(gather, self._audience(request)))
        try:
            request.ready_at = judge(lease.member, answers, shared.weights, time.monotonic())
        except RoostError as error:
            self.line.leave(request)
            await self._update(request, refusing(self.resource, lease.request_id, error))
        else:
            self._untold.append(request)
            if self._is_storing:
                await self._tell_the_queued()
        self.wake()

    async def _work(self) -> None:
        line = self.line
        while True:
            now = time.monotonic()
            overdue, handover = line.sweep(now), line.plan(now)
            self._is_storing = handover is not None
            await self._tell_the_queued()
            for request in overdue:
                error = TimedOutError(f"{self.resource} was not granted in time; raise the timeout")
                await self._update(request, refusing(self.resource, request.lease.request_id, error))
            if handover:
                await self._hand_over(handover)
            elif (then := line.next_change(now)) is not None:
                await self._changed.wait(then - time.monotonic())
            else:
                self._shared.on_idle(self)
                return

    async def _hand_over(self, handover: Handover) -> None:
        shared, line, before = self._shared, self.line, self.line.holder
        self.is_stored = True
        outcome = await persistently(lambda: shared.log.execute(self.key, handover, SERVICE))
        line.settle(outcome.head.state or Resource(), time.monotonic())
        if holder := line.holder:
            await self._update(holder, self._status(holder))
        if before:
            await self._update(before, self._status(before))
        if holder:
            allocation = ResourceAllocation(resource=self.resource, holder=holder.lease.member, fence=holder.fence)
            for node in self._audience(holder):
                await self._tell(node, "rnp_announce", Announce(atespace=self.atespace, allocation=allocation))

    def _audience(self, request: Request) -> set[str]:
        """The requester may have begun to listen too lately for this node to have heard."""
        return {request.lease.node, *self._shared.listeners(self.atespace, self.resource)}

    async def _tell_the_queued(self) -> None:
        untold, self._untold = self._untold, []
        for request in untold:
            if request is not self.line.successor and not request.is_released:
                await self._update(request, self._status(request))

    async def _update(self, request: Request, status: Status) -> None:
        await self._tell(request.lease.node, "rnp_update", Update(member=request.lease.member, status=status))

    async def _tell(self, node: str, verb: str, message: BaseModel) -> None:
        with suppress(RoostError):
            await self._shared.peers.tell(node, verb, message)
