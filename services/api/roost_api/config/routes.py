"""Workspaces, Gateways, Models, Secrets and Quotas: the same six routes for each."""

from collections.abc import Callable
from typing import Any

from aiohttp import web

from roost_api.backend import Call
from roost_api.config.operations import AppliedConfig
from roost_api.resources import ApplyQuery, ListQuery, placed_by_path
from roost_domain.config.aggregate import ConfigKind
from roost_domain.config.kinds import CONFIG_KINDS
from roost_domain.config.secret import Rotation
from roost_domain.events import Event
from roost_domain.tokens import Role
from roost_platform.http.calls import answer
from roost_platform.http.routing import Content, Handler, Routes
from roost_platform.reads import Page, Paging

routes = Routes()


def _add_routes(kind: ConfigKind, model: Any) -> None:
    word = kind.lower()
    everywhere = kind == "Quota"  # Or a tenant could raise their own.
    changer: Role = "admin" if everywhere else "write"
    many = f"/v1/atespaces/{{atespace}}/{word}s"
    one = many + "/{name}"
    listed = {200: Content("By atespace and name.", Page[model])}
    applied = {200: Content("It existed.", AppliedConfig[model]), 201: Content("It is new.", AppliedConfig[model])}

    def named(name: str) -> Callable[[Handler], Handler]:
        """Puts the kind into the operation's id and description."""

        def rename(handler: Handler) -> Handler:
            handler.__name__, handler.__doc__ = name.format(word), (handler.__doc__ or "").format(kind)
            return handler

        return rename

    @routes.add("GET", f"/v1/{word}s", role="read", answers=listed)
    @named("list_all_{}s")
    async def list_all(call: Call, query: ListQuery) -> web.Response:
        """List the {}s in every atespace that the token covers."""
        return answer(await call.backend.configs.page(call.grant.atespaces, kind, query.selector, query))

    @routes.add("GET", many, role="read", answers=listed)
    @named("list_{}s")
    async def list_some(call: Call, query: ListQuery) -> web.Response:
        """List an atespace's {}s."""
        return answer(await call.backend.configs.page([call.names["atespace"]], kind, query.selector, query))

    @routes.add("GET", one, role="read", answers={200: Content(f"The {kind}.", model)})
    @named("get_{}")
    async def get(call: Call) -> web.Response:
        """Get a {}."""
        return answer(await call.backend.configs.get(call.names["atespace"], kind, call.names["name"]))

    @routes.add("PUT", one, role=changer, everywhere=everywhere, answers=applied)
    @named("apply_{}")
    async def apply(call: Call, query: ApplyQuery, body: model) -> web.Response:
        """Create a {}, or change it."""
        config = body.model_copy(update={"metadata": placed_by_path(call.names, body.metadata)})
        done = await call.backend.configs.apply(config, call.principal, dry_run=query.dry_run)
        return answer(done, 201 if done.result == "created" else 200)

    @routes.add("DELETE", one, role=changer, everywhere=everywhere, answers={204: Content("Deleted.")})
    @named("delete_{}")
    async def delete(call: Call) -> web.Response:
        """Delete a {}, even if it is in use."""
        await call.backend.configs.delete(call.names["atespace"], kind, call.names["name"], call.principal)
        return web.Response(status=204)

    @routes.add("GET", one + "/events", role="read", answers={200: Content("Newest first.", Page[Event])})
    @named("list_{}_events")
    async def list_events(call: Call, query: Paging) -> web.Response:
        """List a {}'s events."""
        return answer(await call.backend.configs.events(call.names["atespace"], kind, call.names["name"], query))


for _kind, _model in CONFIG_KINDS.items():
    _add_routes(_kind, _model)


@routes.add("POST", "/v1/secrets/rotate", role="admin", everywhere=True, answers={200: Content("Done.", Rotation)})
async def rotate_secrets(call: Call) -> web.Response:
    """Encrypt every Secret anew, under the first of the master keys."""
    return answer(await call.backend.configs.rotate_secrets())
