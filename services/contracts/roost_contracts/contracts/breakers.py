"""The breakers of the contracts whose home is this node. Only whether each is open is stored."""

import time
from functools import partial
from typing import Self

from roost_contracts.contracts.casting import Casting
from roost_contracts.settings import NodeSettings
from roost_contracts.storage import SERVICE, Storage
from roost_domain.relay.breaker import (
    BREAKER,
    Breaker,
    BreakerClosed,
    BreakerOpened,
    BreakerView,
    OpenBreaker,
    Policy,
    Switch,
    breaker_key,
    verdict_of,
)
from roost_domain.relay.contract import Contract, Party
from roost_domain.relay.intents import Intent, Pool
from roost_domain.relay.matching import NoMatchError
from roost_domain.relay.resources import ContractRequest
from roost_platform.background import Background, Nudge, persistently
from roost_platform.repository import Cause, Repository

MAX_BREAKERS = 4096
_Key = tuple[str, str]
"""An atespace, and an intent's name."""


class Breakers:
    def __init__(self, node: str, policy: Policy, log: Repository[OpenBreaker], stored: list[OpenBreaker]) -> None:
        self._node = node
        self._closed = Breaker(policy)
        self._log = log
        self._known = {(each.atespace, each.intent): self._closed.opened(time.monotonic()) for each in stored}
        """The least recently used comes first."""
        self._unsaved: dict[_Key, tuple[Switch, Cause]] = {}
        self._switched = Nudge()

    @classmethod
    async def open(cls, storage: Storage, node: str, settings: NodeSettings, background: Background) -> Self:
        breakers = cls(
            node, Policy(settings.breaker_failure_rate, settings.breaker_window), *await storage.load_all(BREAKER)
        )
        background.every(0, breakers._tend)
        return breakers

    def view(self, atespace: str, intent: str) -> BreakerView:
        return self._known.get((atespace, intent), self._closed).view(time.monotonic())

    def cast(
        self, casting: Casting, id: str, intent: Intent, request: ContractRequest
    ) -> tuple[Intent, dict[str, Party], Pool]:
        key, now = (request.atespace, intent.name), time.monotonic()
        breaker = self._known.get(key, self._closed)
        pool = breaker.pool(now)
        try:
            intent, parties = casting.cast(intent, request, pool)
        except NoMatchError:
            if pool != "probe":
                raise
            return *casting.cast(intent, request, "degraded"), "degraded"  # The next request is the probe instead.
        if pool == "probe":
            self._put(key, breaker.probing(id, now), now)
        return intent, parties, pool

    def observe(self, before: Contract, after: Contract, input_type: str, cause: Cause) -> None:
        if verdict := verdict_of(before, after, input_type):
            key, now = (after.proposal.atespace, after.proposal.intent.name), time.monotonic()
            breaker = self._known.get(key, self._closed).after(after.id, after.proposal.pool, verdict, now)
            self._put(key, breaker, now, cause)

    def _put(self, key: _Key, breaker: Breaker, now: float, cause: Cause = SERVICE) -> None:
        was_open = self._known.pop(key, self._closed).is_open
        if len(self._known) >= MAX_BREAKERS:
            idle = next((name for name, each in self._known.items() if not each.is_open), None)
            if idle is None:
                return
            del self._known[idle]
        self._known[key] = breaker
        if breaker.is_open == was_open:
            return
        fact: BreakerOpened | BreakerClosed = BreakerClosed(atespace=key[0], intent=key[1], node=self._node)
        if breaker.is_open:
            view, policy = breaker.view(now), breaker.policy
            fact = BreakerOpened(
                **dict(fact),
                failure_rate=view.failure_rate or 0,
                samples=view.samples,
                threshold=policy.failure_rate,
                window_seconds=policy.window,
            )
        self._unsaved[key] = Switch(fact), cause
        self._switched()

    async def _tend(self) -> None:
        await self._switched.wait(1)
        now = time.monotonic()
        for key, breaker in [each for each in self._known.items() if each[1].probes]:
            self._put(key, breaker.at(now), now)
        while self._unsaved:
            atespace, intent = key = next(iter(self._unsaved))
            stored_as = breaker_key(atespace, self._node, intent)
            await persistently(partial(self._log.execute, stored_as, *self._unsaved.pop(key)))
