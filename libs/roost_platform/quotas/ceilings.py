"""Every atespace's quotas, kept in memory, so that asking for one costs a request or a wake no round trip."""

import asyncio
from typing import Any, Self

from roost_domain.config.aggregate import CONFIG
from roost_domain.config.quota import Ceiling, QuotaSpec
from roost_platform.background import persistently
from roost_platform.commits import Commit, place_of
from roost_platform.shell import Service
from roost_platform.streams import Message, Stream

REREAD_SECONDS = 5
"""In case an announcement was lost."""
_NONE = Ceiling()


class Ceilings:
    def __init__(self, log: Stream) -> None:
        self._log = log
        self._subjects = f"{log.prefix}.{CONFIG.kind}.*.quota.>"
        self._specs: dict[str, dict[str, QuotaSpec]] = {}
        self._ceilings: dict[str, Ceiling] = {}
        self._sequence = 0
        self._reading = asyncio.Lock()

    @classmethod
    async def start(cls, service: Service[Any]) -> Self:
        ceilings = cls(service.log)
        changed = await service.exits.enter_async_context(service.log.changes(ceilings._subjects))
        await persistently(ceilings.refresh)

        async def follow() -> None:
            await changed.wait(REREAD_SECONDS)
            await ceilings.refresh()

        service.background.every(0, follow)
        return ceilings

    def of(self, atespace: str) -> Ceiling:
        return self._ceilings.get(atespace, _NONE)

    async def refresh(self) -> None:
        """Takes in every change that was acknowledged before the call."""
        async with self._reading:
            while messages := await self._log.read_on(self._subjects, self._sequence):
                for message in messages:
                    self._hear(message)
                    self._sequence = message.sequence

    def _hear(self, message: Message) -> None:
        # Each event holds the whole of a quota, or its end.
        state = CONFIG.apply(None, Commit.model_validate_json(message.data).events[-1])
        _, atespace, name = place_of(message.subject)
        specs = self._specs.pop(atespace, {})
        specs.pop(name, None)
        self._ceilings.pop(atespace, None)
        if state:
            specs[name] = QuotaSpec.model_validate(state.spec, extra="ignore")
        if specs:
            self._specs[atespace], self._ceilings[atespace] = specs, Ceiling.of(specs.values())
