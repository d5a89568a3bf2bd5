"""Every worker pool, straight from the log, so that scaling goes on while Postgres is away."""

import asyncio

from roost_domain.events import Record
from roost_domain.pools.aggregate import POOL, PoolState
from roost_domain.pools.resource import WorkerPoolStatus
from roost_platform.commits import Commit
from roost_platform.streams import Stream

SIZES = "roost.pools.sizes"
"""A controller answers here with `Sizes`."""


class SizesRequest(Record):
    pass


class Sizes(Record):
    by_id: dict[str, WorkerPoolStatus]


class AllPools:
    def __init__(self, log: Stream) -> None:
        self.subjects = f"{log.prefix}.{POOL.kind}.>"
        self._log = log
        self._pools: dict[str, PoolState] = {}
        self._sequence = 0
        self._reading = asyncio.Lock()

    async def read(self) -> list[PoolState]:
        """By atespace and name. It costs only the commits since the last call."""
        async with self._reading:
            while messages := await self._log.read(self.subjects, self._sequence):
                for message in messages:
                    if state := Commit.model_validate_json(message.data).fold(POOL, self._pools.get(message.subject)):
                        self._pools[message.subject] = state
                    else:
                        self._pools.pop(message.subject, None)
                    self._sequence = message.sequence
        return sorted(self._pools.values(), key=lambda pool: pool.key)
