"""Notices silent parties, and runs each contract's fallback module on behalf of this node's own parties.

A node hears its own parties' heartbeats, and its pulses name those that are silent. All of a node's parties count as
silent while it is out of reach. Commands go out first and are logged afterwards, so a full disk stops no hold.
"""

import asyncio
import logging
import time
from collections import defaultdict

from roost_contracts.catalog.modules import Modules
from roost_contracts.contracts.book import Book
from roost_contracts.contracts.engine import Engine
from roost_contracts.contracts.live import Live
from roost_contracts.members.presence import Presence
from roost_contracts.peers import Peers
from roost_contracts.storage import SERVICE, now_ms
from roost_domain.errors import RoostError
from roost_domain.events import Fact
from roost_domain.relay import fallback
from roost_domain.relay.abi import ModuleError, SetTimer
from roost_domain.relay.contract import Party
from roost_domain.relay.envelope import DropError
from roost_domain.relay.fallback import FALLBACK, Fallback
from roost_domain.relay.traffic import check_parameters
from roost_domain.relay.values import Json
from roost_platform.background import persistently
from roost_platform.repository import Repository

logger = logging.getLogger(__name__)
TICK_SECONDS = 0.2
_RETRY_MS = 1000
_MAX_UNLOGGED = 64


class Fallbacks:
    def __init__(self, engine: Engine, peers: Peers, presence: Presence, silence: float) -> None:
        self._engine = engine
        self._book = book = engine.book
        self._links = book.links
        self._peers = peers
        self._presence = presence
        self._silence = silence
        self._log = Repository(book.office.storage.own, FALLBACK)
        self._guards: dict[str, _Guard] = {}
        book.on_show.append(self._shown)

    def start(self) -> None:
        self._book.office.background.spawn(self._watch())

    def _shown(self, live: Live) -> None:
        contract = live.contract
        if self._book.live.get(contract.id) is not live:
            self._guards.pop(contract.id, None)
        elif contract.proposal.fallback_module and contract.established_at and contract.id not in self._guards:
            self._guards[contract.id] = _Guard(live, self._book, self._engine.modules, self._log)

    def _is_silent(self, party: Party, is_engaged: bool) -> bool:
        """A release takes word from each party, so a node's restart does not bring one."""
        if party.node != self._peers.name:
            return self._peers.is_silent(party.node, party.member, unless_heard=is_engaged)
        member = self._book.office.roster.members.get(party.member)
        if member and member.task:
            return self._presence.of(member).absence is not None
        if is_engaged and not self._links.of(party.member):
            return True
        return self._links.quiet_for(party.member) > self._silence

    async def _watch(self) -> None:
        told = 0.0
        while True:
            due = time.monotonic() + TICK_SECONDS
            await asyncio.sleep(TICK_SECONDS)
            if time.monotonic() - due > 1:  # It was this process that paused, and heartbeats wait to be read.
                continue
            self._tick(is_telling := due - told > 1)
            told = due if is_telling else told

    def _tick(self, is_telling: bool) -> None:
        silent_for: dict[str, set[str]] = defaultdict(set)
        for guard in self._guards.values():
            live, contract = guard.live, guard.live.contract
            quiet = {
                role: party for role, party in contract.parties.items() if self._is_silent(party, guard.is_engaged)
            }
            for node in contract.nodes_ever | {contract.home}:
                silent_for[node] |= {party.member for party in quiet.values() if party.node == self._peers.name}
            # One that has dropped out is silent for as long as the rest cannot go on without it.
            is_settled = contract.phase == "ESTABLISHED"
            live.silent = [
                role
                for role in contract.parties
                if (role in quiet and role in contract.consenting) or (contract.is_out(role) and not is_settled)
            ]
            guard.check(list(contract.parties) if self._book.office.is_stopped() else live.silent)
            if live.silent and is_telling:  # About once a second, its home looks for a substitute.
                self._engine.tend_soon(live)
        news = {node: sorted(members) for node, members in silent_for.items() if members}
        if news != self._peers.silent_for and all(map(self._can_speak_of, self._guards.values())):
            self._peers.silent_for = news
            self._peers.pulse_now()

    def _can_speak_of(self, guard: "_Guard") -> bool:
        """After a start, parties get time to link. To call them present meanwhile would release other nodes' holds."""
        if self._peers.silent_for is not None:
            return guard.is_ready
        own = (each for each in guard.live.contract.parties.values() if each.node == self._peers.name)
        return guard.is_ready and all(
            self._is_silent(each, is_engaged=True) == self._is_silent(each, guard.is_engaged) for each in own
        )


class _Guard:
    """One contract's fallback on this node."""

    def __init__(self, live: Live, book: Book, modules: Modules, log: Repository[Fallback]) -> None:
        self.live = live
        self._book = book
        self._modules = modules
        self._log = log
        self._key = live.contract.proposal.atespace, live.contract.id, book.office.node
        self._state: Json | None = None
        self.is_ready = self.is_engaged = self._has_failed = False
        self._seen: object = None
        self._due: int | None = None
        self._logging = asyncio.Lock()
        self._unlogged = 0
        self._running: asyncio.Task[None] = book.office.background.spawn(self._restore())

    async def _restore(self) -> None:
        """It may have been engaged when the node stopped."""
        if self.live.is_restored and (stored := (await persistently(lambda: self._log.load(self._key))).state):
            self._state, self.is_engaged = stored.state, stored.state is not None
        self.is_ready = True
        if not self.is_engaged:
            self.live.hold(set())
            self._book.publish(self.live)

    def check(self, silent: list[str]) -> None:
        contract = self.live.contract
        sight = silent, contract.phase, contract.parties
        is_due = self._due is not None and now_ms() >= self._due
        is_news = sight != self._seen and (bool(silent) or self.is_engaged)
        if (is_due or is_news) and self._running.done() and self._book.office.node in contract.nodes:
            self._seen = sight
            self._running = self._book.office.background.spawn(self._run(silent))
        elif not (silent or self.is_engaged):
            self._seen = None

    async def _run(self, silent: list[str]) -> None:
        contract, hash = self.live.contract, self.live.contract.proposal.fallback_module or ""
        ids = {"contract_id": contract.id, "node": self._book.office.node}
        try:
            run = await self._modules.compiled(hash)
            self._state, orders = await asyncio.to_thread(
                fallback.consult, run, self._state, contract, silent, now_ms()
            )
        except (ModuleError, RoostError) as error:
            if not self._has_failed:
                self._record(fallback.FallbackFailed(reason=str(error), **ids))
            self._has_failed, self._due = True, now_ms() + _RETRY_MS if silent or self.is_engaged else None
            return
        self._has_failed = False
        self._obey(orders)
        if orders.state.engaged != self.is_engaged:
            self.is_engaged = orders.state.engaged
            engaged = fallback.FallbackEngaged(silent=silent, state=self._state, **ids)
            self._record(engaged if self.is_engaged else fallback.FallbackReleased(**ids))

    def _obey(self, orders: fallback.Orders) -> None:
        live, self._due = self.live, None
        live.hold({each.role for each in orders.effects if isinstance(each, fallback.Pause)})
        for effect in orders.effects:
            if isinstance(effect, SetTimer):
                self._due = effect.at
            elif isinstance(effect, fallback.Command) and live.is_local(effect.role):
                try:
                    check_parameters(live.contract, effect.role, effect.data)
                    live.command(effect.role, effect.data)
                except DropError as error:
                    self._book.office.drops.add(error, sender="the fallback")
        self._book.publish(live)

    def _record(self, fact: Fact) -> None:
        cause = SERVICE.after(self.live.origin)

        async def store() -> None:
            async with self._logging:
                await persistently(lambda: self._log.execute(self._key, lambda *_: [fact], cause))
            self._unlogged -= 1

        if self._unlogged < _MAX_UNLOGGED:
            self._unlogged += 1
            self._book.office.background.spawn(store())
