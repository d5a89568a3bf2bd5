"""The routes for intents and modules. Each belongs to the atespace that the query names."""

from aiohttp import web

from roost_contracts.backend import Call, enter
from roost_contracts.contracts.engine import Engine
from roost_domain.errors import InvalidError
from roost_domain.relay.intents import Intent
from roost_domain.relay.resources import IntentView, ModuleView
from roost_domain.resources import DEFAULT_ATESPACE, Document, Name
from roost_domain.tokens import Role
from roost_platform.http.calls import answer_whole
from roost_platform.http.inputs import whole_body
from roost_platform.http.routing import Content, Routes
from roost_platform.reads import Page, Paging, page_by_name
from roost_platform.relay.wasm import MAX_MODULE_BYTES
from roost_platform.repository import Cause

routes = Routes()
WASM = "application/wasm"


class Scope(Document):
    atespace: Name = DEFAULT_ATESPACE


class ScopedPaging(Paging, Scope):
    pass


async def _engine(call: Call, role: Role, scope: Scope) -> Engine:
    call.grant.require(role, scope.atespace)
    return (await enter(call)).engine


def _view(engine: Engine, scope: Scope, intent: Intent) -> IntentView:
    built_in, breaker = intent.name in engine.intents.built_in, engine.breakers.view(scope.atespace, intent.name)
    return IntentView(**dict(intent), intent_id=intent.id, built_in=built_in, breaker=breaker)


@routes.add("GET", "/v1/intents", role="read", answers={200: Content("By name.", Page[IntentView])})
async def list_intents(call: Call, query: ScopedPaging) -> web.Response:
    """List the built-in intents, and the atespace's own."""
    engine = await _engine(call, "read", query)
    views = {name: _view(engine, query, each) for name, each in engine.intents.of(query.atespace).items()}
    return answer_whole(page_by_name(views, query))


@routes.add("PUT", "/v1/intents/{intent}", role="write", answers={200: Content("As defined.", IntentView)})
async def define_intent(call: Call, query: Scope, body: Intent) -> web.Response:
    """Define an intent, or change one. Contracts keep the intent that they were proposed with."""
    engine = await _engine(call, "write", query)
    if body.name != call.names["intent"]:
        raise InvalidError(f"the body is for intent {body.name}, and the path for another; make them agree")
    await engine.intents.define(query.atespace, body, Cause.user(call.principal))
    return answer_whole(_view(engine, query, body))


@routes.add("DELETE", "/v1/intents/{intent}", role="write", answers={204: Content("It is gone.")})
async def delete_intent(call: Call, query: Scope) -> web.Response:
    """Delete an intent. Its contracts go on."""
    engine = await _engine(call, "write", query)
    await engine.intents.delete(query.atespace, call.names["intent"], Cause.user(call.principal))
    return web.Response(status=204)


@routes.add("GET", "/v1/modules", role="read", answers={200: Content("By name.", Page[ModuleView])})
async def list_modules(call: Call, query: ScopedPaging) -> web.Response:
    """List the built-in modules, and the atespace's own."""
    return answer_whole(page_by_name((await _engine(call, "read", query)).modules.of(query.atespace), query))


@routes.add(
    "PUT",
    "/v1/modules/{module}",
    role="write",
    answers={200: Content("As stored.", ModuleView)},
    upload=Content("A compiled module.", media_type=WASM),
)
async def upload_module(call: Call, query: Scope) -> web.Response:
    """Upload a module under a name. Contracts keep the module that they were proposed with."""
    modules, code = (await _engine(call, "write", query)).modules, await whole_body(call.request, MAX_MODULE_BYTES)
    return answer_whole(await modules.upload(query.atespace, call.names["module"], code, Cause.user(call.principal)))


@routes.add("GET", "/v1/modules/{module}", role="read", answers={200: Content("The module.", media_type=WASM)})
async def download_module(call: Call, query: Scope) -> web.Response:
    """Download a module by its name or hash."""
    modules = (await _engine(call, "read", query)).modules
    return web.Response(
        body=await modules.code(modules.find(query.atespace, call.names["module"]).hash), content_type=WASM
    )
