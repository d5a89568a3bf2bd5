"""Reading and changing worker pools. The caller has been authorised."""

from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime
from typing import Literal

from roost_api.resources import events_of, selected
from roost_domain.errors import UnavailableError
from roost_domain.events import Event
from roost_domain.pools.aggregate import POOL, ApplyPool, DeletePool, WorkerPoolCreated, existing_pool, render_pool
from roost_domain.pools.resource import WorkerPool, WorkerPoolStatus
from roost_domain.resources import Document, Name
from roost_domain.selectors import Selector
from roost_platform.pools import SIZES, AllPools, Sizes, SizesRequest
from roost_platform.reads import Listing, Page, Paging, Reads
from roost_platform.repository import Cause, Key, Repository
from roost_platform.streams import Stream

_POOLS = Listing(WorkerPool, "resource", "workerpools", {"atespace": Name, "name": Name})
_SIZES_SECONDS = 2


class AppliedPool(Document):
    result: Literal["created", "configured", "unchanged"]
    resource: WorkerPool
    warnings: list[str]


class Pools:
    def __init__(self, log: Stream, reads: Reads) -> None:
        self._bus = log.bus
        self._repository = Repository(log, POOL)
        self._all = AllPools(log)
        self._reads = reads

    async def get(self, key: Key) -> WorkerPool:
        state = existing_pool(key, (await self._repository.load(key)).state)
        return (await self._with_sizes([render_pool(state)]))[0]

    async def page(self, atespaces: Sequence[str], selector: Selector, paging: Paging) -> Page[WorkerPool]:
        page = await self._reads.page(_POOLS, selected(atespaces, selector), paging)
        return page.model_copy(update={"items": await self._with_sizes(page.items)})

    async def events(self, key: Key, paging: Paging) -> Page[Event]:
        head = await self._repository.load(key)
        existing_pool(key, head.state)
        return await events_of(self._reads, head, paging)

    async def apply(self, pool: WorkerPool, principal: str, *, dry_run: bool) -> AppliedPool:
        key = (pool.metadata.atespace, pool.metadata.name)
        command = ApplyPool(pool, [each for each in await self._all.read() if each.key != key])
        if dry_run:
            state = (await self._repository.load(key)).state
            facts: Sequence[object] = command(state, datetime.now(UTC))
            resource = pool.model_copy(update={"status": WorkerPoolStatus(id=state.id if state else "")})
        else:
            outcome = await self._repository.execute(key, command, Cause.user(principal))
            facts, resource = outcome.facts, render_pool(existing_pool(key, outcome.head.state))
        created = any(isinstance(fact, WorkerPoolCreated) for fact in facts)
        return AppliedPool(
            result="created" if created else "configured" if facts else "unchanged",
            resource=resource,
            warnings=command.warnings,
        )

    async def delete(self, key: Key, principal: str) -> None:
        await self._repository.execute(key, DeletePool(key), Cause.user(principal))

    async def _with_sizes(self, pools: list[WorkerPool]) -> list[WorkerPool]:
        sizes: dict[str, WorkerPoolStatus] = {}
        if pools:
            with suppress(UnavailableError):
                sizes = (await self._bus.call(SIZES, SizesRequest(), Sizes, _SIZES_SECONDS)).by_id
        return [pool.model_copy(update={"status": sizes.get(pool.status.id, pool.status)}) for pool in pools]
