"""Tells the log what a task was refused, at a bounded rate. What gets no event of its own is counted in the next."""

import asyncio
import time
from contextlib import suppress

from roost_domain.tasks.facts import EgressDenied
from roost_domain.tasks.reports import FencedError, Note
from roost_domain.token_bucket import TokenBucket
from roost_platform.background import Background
from roost_worker.actors.tenure import Tenure

_BURST, _EVERY_SECONDS = 10, 30
_SETTLE_SECONDS = 2


class Denials:
    def __init__(self, tenure: Tenure) -> None:
        self._tenure = tenure
        self._rate = TokenBucket(1 / _EVERY_SECONDS, _BURST)
        self._recent: dict[tuple[str, int | None], float] = {}
        self._skipped = 0
        self._unreported: set[asyncio.Task[None]] = set()
        self._work = Background()

    def add(self, host: str, port: int | None, reason: str) -> None:
        now = time.monotonic()
        self._recent = {place: when for place, when in self._recent.items() if now - when < _EVERY_SECONDS}
        if (host, port) in self._recent or self._rate.wait(now) or len(self._unreported) >= _BURST:
            self._skipped += 1
            return
        self._rate.take(now)
        self._recent[host, port] = now
        fact, self._skipped = EgressDenied(host=host[:253], port=port, reason=reason, skipped=self._skipped), 0
        reporting = self._work.spawn(self._report(fact))
        self._unreported.add(reporting)
        reporting.add_done_callback(self._unreported.discard)

    async def _report(self, fact: EgressDenied) -> None:
        with suppress(FencedError):
            await self._tenure.report(Note(fact))

    async def settle(self) -> None:
        if self._unreported:
            await asyncio.wait(self._unreported, timeout=_SETTLE_SECONDS)

    async def close(self) -> None:
        await self.settle()
        await self._work.close()
