"""Workers and their pools. A change needs the admin role on every atespace; `apply` makes and changes a pool."""

import math

from roost import _wire
from roost.client._base import DEFAULT_TIMEOUT, BaseClient
from roost.client._http import decode
from roost_domain.events import Event
from roost_domain.pools.resource import WorkerPool
from roost_domain.pools.workers import Drain, Top, Worker

_POOLS = "workerpools"


def _worker_path(name: str | None = None) -> str:
    return _wire.resource_path("workers", None, name)


class FleetCalls(BaseClient):
    async def list_workers(self, *, selector: str | None = None) -> list[Worker]:
        return [decode(Worker, item) for item in await self._http.items(_worker_path(), {"labelSelector": selector})]

    async def get_worker(self, name: str) -> Worker:
        return decode(Worker, await self._http.call("GET", _worker_path(name)))

    async def drain_worker(self, name: str, *, wait: bool = True, timeout: float = DEFAULT_TIMEOUT) -> Drain:
        """Move every task off a worker. Raises ConflictError if some cannot be saved; the worker keeps those."""
        query = {"wait": wait, "timeoutSeconds": max(1, math.ceil(timeout))}
        path, silence = f"{_worker_path(name)}/drain", timeout + _wire.ANSWER_SECONDS
        return decode(Drain, await self._http.call("POST", path, query, silence=silence))

    async def undrain_worker(self, name: str) -> Worker:
        return decode(Worker, await self._http.call("POST", f"{_worker_path(name)}/undrain"))

    async def top(self, *, atespace: str | None = None, all_atespaces: bool = False) -> Top:
        """The workers, and the actors that hold or wait for a slot."""
        path = _wire.resource_path("top", None if all_atespaces else self._scope(atespace))
        return decode(Top, await self._http.call("GET", path))

    async def get_worker_pool(self, name: str, *, atespace: str | None = None) -> WorkerPool:
        return await self._get(WorkerPool, _POOLS, name, atespace)

    async def list_worker_pools(
        self, *, selector: str | None = None, atespace: str | None = None, all_atespaces: bool = False
    ) -> list[WorkerPool]:
        return await self._list(WorkerPool, _POOLS, atespace, all_atespaces, {"labelSelector": selector})

    async def list_worker_pool_events(
        self, name: str, *, limit: int | None = None, atespace: str | None = None
    ) -> list[Event]:
        """Newest first."""
        return await self._events(_POOLS, name, limit, atespace)

    async def delete_worker_pool(
        self, name: str, *, timeout: float | None = DEFAULT_TIMEOUT, atespace: str | None = None
    ) -> None:
        """Returns once the pool is gone. Its workers are drained afterwards."""
        await self._delete(self._path(_POOLS, name, atespace), wait=False, timeout=timeout)
