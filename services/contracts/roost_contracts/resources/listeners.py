"""This node's agents that listen for resources. An arbiter knows only which nodes have some, and asks those."""

import asyncio
import itertools
import time
from contextlib import suppress
from dataclasses import dataclass, field

from pydantic import BaseModel

from roost_contracts.peers import Peers
from roost_contracts.resources.calls import MAX_RESOURCES, Announce, Answers, Ask, Interest, atespace_of
from roost_contracts.traffic.links import Links
from roost_domain.errors import ConflictError, ForbiddenError, RoostError
from roost_domain.relay.link_pb2 import Packet
from roost_domain.relay.rnp_messages import MAX_LISTENED, Answer, split
from roost_platform.background import Background, Nudge

_REMIND_SECONDS = 2
_LONGEST_ROUND = 60


def packet(message: BaseModel) -> Packet:
    return Packet(resource=message.model_dump_json().encode())


@dataclass
class _Round:
    awaited: set[str]
    answers: dict[str, Answer] = field(default_factory=dict)
    is_over: asyncio.Event = field(default_factory=asyncio.Event)

    def excuse(self, member: str) -> None:
        self.awaited.discard(member)
        if not self.awaited:
            self.is_over.set()


class Listeners:
    def __init__(self, links: Links, peers: Peers, background: Background) -> None:
        self._links = links
        self._peers = peers
        self._members: dict[tuple[str, str], set[str]] = {}
        self._resources: dict[str, set[str]] = {}
        self._rounds: dict[int, _Round] = {}
        self._numbers = itertools.count(time.time_ns() // 1000)  # A late answer must not fit a round after a restart.
        self._changed = Nudge()
        links.on_change.append(self._forget)
        peers.on_change.append(lambda *_: self._changed())
        peers.answer("rnp_ask", Ask, self._ask)
        peers.answer("rnp_announce", Announce, self._announce)
        background.spawn(self._tell_arbiters())

    def add(self, member: str, resource: str) -> None:
        key, own = (atespace_of(member), resource), self._resources.setdefault(member, set())
        if len(own | {resource}) > MAX_LISTENED:
            raise ConflictError(f"an agent can listen for {MAX_LISTENED} resources", code="too_many_resources")
        if key not in self._members and len(self._members) >= MAX_RESOURCES:
            raise ConflictError(f"a node's agents can listen for {MAX_RESOURCES} resources", code="too_many_resources")
        own.add(resource)
        self._members.setdefault(key, set()).add(member)
        self._changed()

    def answer(self, member: str, answer: Answer) -> None:
        if (round := self._rounds.get(answer.round)) and member in round.awaited:
            if answer.type != "ACCEPT":
                round.answers[member] = answer
            round.excuse(member)

    def _forget(self, member: str) -> None:
        for resource in self._resources.pop(member, ()):
            key = atespace_of(member), resource
            self._members[key].discard(member)
            if not self._members[key]:
                del self._members[key]
            self._changed()
        for round in self._rounds.values():
            round.excuse(member)

    def _audience(self, arbiter: str, atespace: str, resource: str) -> set[str]:
        self._peers.require(arbiter, atespace)
        if split(resource)[1] != arbiter:
            raise ForbiddenError(f"node {arbiter} is not the arbiter of {resource}")
        return set(self._members.get((atespace, resource), ()))

    def _send(self, members: set[str], message: BaseModel) -> None:
        encoded = packet(message)
        for member in members:
            if link := self._links.of(member):
                link.send(encoded)

    async def _ask(self, arbiter: str, ask: Ask) -> Answers:
        request = ask.request
        if not (members := self._audience(arbiter, ask.atespace, request.resource)):
            return Answers()
        number = next(self._numbers)
        round = self._rounds[number] = _Round(members)
        try:
            self._send(members, request.model_copy(update={"round": number}))
            with suppress(TimeoutError):
                async with asyncio.timeout(min(request.answer_within_ms / 1000, _LONGEST_ROUND)):
                    await round.is_over.wait()
        finally:
            del self._rounds[number]
        return Answers(by_member=round.answers)

    async def _announce(self, arbiter: str, news: Announce) -> None:
        self._send(self._audience(arbiter, news.atespace, news.allocation.resource), news.allocation)

    async def _tell_arbiters(self) -> None:
        """Again and again, since an arbiter keeps this in memory alone."""
        told: set[str] = set()
        while True:
            await self._changed.wait(_REMIND_SECONDS if told else None)
            counts: dict[str, dict[str, dict[str, int]]] = {arbiter: {} for arbiter in told}
            for (atespace, resource), members in self._members.items():
                counts.setdefault(split(resource)[1], {}).setdefault(atespace, {})[resource] = len(members)
            told = {arbiter for arbiter, listeners in counts.items() if listeners}
            for arbiter, listeners in counts.items():
                with suppress(RoostError):
                    await self._peers.tell(arbiter, "rnp_interest", Interest(listeners=listeners))
