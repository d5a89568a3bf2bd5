"""Usage and budgets: the routes."""

from aiohttp import web
from pydantic import Field

from roost_api.backend import Call
from roost_api.resources import ListQuery
from roost_domain.spending.resources import AtespaceBudget, UsageSum
from roost_domain.tasks.spec import Budget
from roost_platform.http.calls import answer
from roost_platform.http.routing import Content, Routes
from roost_platform.reads import Page

routes = Routes()
BUDGET = "/v1/atespaces/{atespace}/budget"
_SUMMED = {200: Content("In the order of what they are summed by.", Page[UsageSum])}
_CAP = {200: Content("The cap, and what has been used.", AtespaceBudget)}


class UsageQuery(ListQuery):
    by: str = Field("task", description="`task`, `atespace` or `label:KEY`.")


@routes.add("GET", "/v1/usage", role="read", answers=_SUMMED)
async def list_all_usage(call: Call, query: UsageQuery) -> web.Response:
    """Sum the model usage in every atespace that the token covers."""
    return answer(await call.backend.usage.sums(call.grant.atespaces, query.selector, query.by, query))


@routes.add("GET", "/v1/atespaces/{atespace}/usage", role="read", answers=_SUMMED)
async def list_usage(call: Call, query: UsageQuery) -> web.Response:
    """Sum the model usage of an atespace's tasks, deleted ones included."""
    return answer(await call.backend.usage.sums([call.names["atespace"]], query.selector, query.by, query))


@routes.add("GET", BUDGET, role="read", answers=_CAP)
async def get_budget(call: Call) -> web.Response:
    """Get an atespace's cap on model usage."""
    return answer(await call.backend.usage.cap(call.names["atespace"]))


@routes.add("PUT", BUDGET, role="admin", answers=_CAP)
async def set_budget(call: Call, body: Budget) -> web.Response:
    """Set an atespace's cap on model usage. An empty object removes it.

    It replaces the earlier cap, with whatever approvals added to that or refused it.
    """
    return answer(await call.backend.usage.set_cap(call.names["atespace"], body, call.principal))
