"""The routes for workers and pools. Workers serve every atespace, so a change needs an admin of every atespace."""

from aiohttp import web
from pydantic import Field

from roost_api.backend import Call
from roost_api.fleet.overview import Overview
from roost_api.fleet.pools import AppliedPool
from roost_api.resources import ActionQuery, ApplyQuery, ListQuery, placed_by_path
from roost_domain.events import Event
from roost_domain.pools.resource import WorkerPool
from roost_domain.pools.workers import Drain, Top, Worker
from roost_domain.resources import Document, Name
from roost_platform.http.calls import answer
from roost_platform.http.routing import Content, Routes
from roost_platform.reads import Page, Paging

routes = Routes()
WORKER = "/v1/workers/{name}"
POOLS = "/v1/atespaces/{atespace}/workerpools"
POOL = POOLS + "/{name}"
_DRAINED = {200: Content("It holds nothing.", Drain), 202: Content("Begun, with `wait=false`.", Drain)}
_TOP = {200: Content("As of now.", Top)}
_LISTED = {200: Content("By atespace and name.", Page[WorkerPool])}
_APPLIED = {200: Content("It existed.", AppliedPool), 201: Content("It is new.", AppliedPool)}


class OverviewQuery(Document):
    atespace: Name | None = Field(None, description="By default, all that the token covers.")


@routes.add("GET", "/v1/workers", role="read", answers={200: Content("By name.", Page[Worker])})
async def list_workers(call: Call, query: ListQuery) -> web.Response:
    """List the workers that run."""
    return answer(await call.backend.workers.page(query.selector, query, call.grant.covers))


@routes.add("GET", WORKER, role="read", answers={200: Content("The worker.", Worker)})
async def get_worker(call: Call) -> web.Response:
    """Get a worker."""
    return answer(await call.backend.workers.get(call.names["name"], call.grant.covers))


@routes.add("POST", WORKER + "/drain", role="admin", everywhere=True, answers=_DRAINED)
async def drain_worker(call: Call, query: ActionQuery) -> web.Response:
    """Move every task off a worker.

    It takes none until it is undrained, even after a restart.
    """
    return answer(await call.backend.workers.drain(call.names["name"], query.patience), query.status)


@routes.add("POST", WORKER + "/undrain", role="admin", everywhere=True, answers={200: Content("It is so.", Worker)})
async def undrain_worker(call: Call) -> web.Response:
    """Let a worker take tasks again."""
    return answer(await call.backend.workers.undrain(call.names["name"]))


@routes.add("GET", "/v1/top", role="read", answers=_TOP)
async def get_all_top(call: Call) -> web.Response:
    """Show the workers, and the actors that hold or wait for a slot in every atespace that the token covers."""
    return answer(await call.backend.workers.top(call.grant.covers))


@routes.add("GET", "/v1/atespaces/{atespace}/top", role="read", answers=_TOP)
async def get_top(call: Call) -> web.Response:
    """Show the workers, and an atespace's actors that hold or wait for a slot."""
    return answer(await call.backend.workers.top(lambda atespace: atespace == call.names["atespace"]))


@routes.add("GET", "/v1/overview", role="read", answers={200: Content("As of now.", Overview)})
async def get_overview(call: Call, query: OverviewQuery) -> web.Response:
    """Show the slots, who waits for one, how many tasks are in each phase and tier, and how long wakes take."""
    call.grant.require("read", query.atespace)
    return answer(await call.backend.overviews.of([query.atespace] if query.atespace else call.grant.atespaces))


@routes.add("GET", "/v1/workerpools", role="read", answers=_LISTED)
async def list_all_worker_pools(call: Call, query: ListQuery) -> web.Response:
    """List the worker pools in every atespace that the token covers."""
    return answer(await call.backend.pools.page(call.grant.atespaces, query.selector, query))


@routes.add("GET", POOLS, role="read", answers=_LISTED)
async def list_worker_pools(call: Call, query: ListQuery) -> web.Response:
    """List an atespace's worker pools."""
    return answer(await call.backend.pools.page([call.names["atespace"]], query.selector, query))


@routes.add("GET", POOL, role="read", answers={200: Content("The pool.", WorkerPool)})
async def get_worker_pool(call: Call) -> web.Response:
    """Get a worker pool."""
    return answer(await call.backend.pools.get(call.key))


@routes.add("PUT", POOL, role="admin", everywhere=True, answers=_APPLIED)
async def apply_worker_pool(call: Call, query: ApplyQuery, body: WorkerPool) -> web.Response:
    """Create a worker pool, or change its labels and spec."""
    pool = body.model_copy(update={"metadata": placed_by_path(call.names, body.metadata)})
    applied = await call.backend.pools.apply(pool, call.principal, dry_run=query.dry_run)
    return answer(applied, 201 if applied.result == "created" else 200)


@routes.add("DELETE", POOL, role="admin", everywhere=True, answers={204: Content("Deleted.")})
async def delete_worker_pool(call: Call) -> web.Response:
    """Delete a worker pool. `roost up` then drains and stops the workers that it no longer needs."""
    await call.backend.pools.delete(call.key, call.principal)
    return web.Response(status=204)


@routes.add("GET", POOL + "/events", role="read", answers={200: Content("Newest first.", Page[Event])})
async def list_worker_pool_events(call: Call, query: Paging) -> web.Response:
    """List a worker pool's events."""
    return answer(await call.backend.pools.events(call.key, query))
