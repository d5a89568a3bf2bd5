"""The bootstrap node: Relay's routes and links, and the calls by which workflows propose contracts."""

import asyncio
import sys
from contextlib import AsyncExitStack
from weakref import WeakValueDictionary

from roost_contracts.backend import Backend
from roost_contracts.hub.leaves import admit_leaves
from roost_contracts.hub.opening import open_hub
from roost_contracts.members.authority import read_key_file
from roost_contracts.routes import all_routes
from roost_contracts.settings import HubSettings, take_into_environment
from roost_domain.relay.contract import Contract, contract_id
from roost_domain.relay.identity import HUB
from roost_domain.relay.resources import render_contract
from roost_platform import shell, tls
from roost_platform.background import persistently
from roost_platform.http import openapi, server
from roost_platform.postgres import open_pool
from roost_platform.reads import Reads
from roost_platform.relay.access import CANCEL, PROPOSE, CancelCall, ContractAnswer, ProposeCall
from roost_platform.relay.callout import Issuer
from roost_platform.repository import Cause, Head, Origin
from roost_platform.streams import stream_of

ROUTES = openapi.with_document(all_routes(), "Relay")


def _answer(head: Head[Contract]) -> ContractAnswer:
    assert head.state is not None
    view, was_established = render_contract(head.state), head.state.established_at is not None
    return ContractAnswer(contract=view, span_id=head.events[-1].span_id, was_established=was_established)


async def _answer_services(backend: Backend, exits: AsyncExitStack) -> None:
    # A cancellation must not overtake a proposal that its caller has stopped waiting for.
    turns: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    async def propose(call: ProposeCall) -> ContractAnswer:
        id = contract_id(HUB, call.request.atespace, call.request.request_id or "")
        async with turns.setdefault(id, asyncio.Lock()):
            engine = (await backend.node()).engine
            return _answer((await engine.propose(call.request, call.headers, call.principal))[0])

    async def cancel(call: CancelCall) -> ContractAnswer:
        origin = Origin("", call.causality_id) if call.causality_id else None
        async with turns.setdefault(call.contract_id, asyncio.Lock()):
            engine = (await backend.node()).engine
            await engine.cancel(call.contract_id, call.reason, Cause(call.principal, False, origin))
            return _answer(await engine.load(call.contract_id))

    await exits.enter_async_context(backend.bus.answering(PROPOSE, ProposeCall, propose))
    await exits.enter_async_context(backend.bus.answering(CANCEL, CancelCall, cancel))


async def _start(service: shell.Service[HubSettings]) -> None:
    settings, exits = service.settings, service.exits
    if settings.node_key_file:
        read_key_file(settings.node_key_file)  # A bad one stops the service now, not at its first use.
    pool = await open_pool(settings)
    exits.callback(pool.terminate)
    backend = Backend(service, lambda: open_hub(service), Reads(service.log, pool))
    if await persistently(stream_of(service.bus, "relay", HUB).exists):
        await backend.open_now()
    exits.push_async_callback(backend.close)
    await _answer_services(backend, exits)
    issuer = Issuer(settings.key.get_secret_value())
    await admit_leaves(
        service.bus, lambda: backend.opened.edges if backend.opened else None, issuer, exits, service.background
    )
    with_metrics = not settings.has_ops_listener
    await exits.enter_async_context(
        server.serving(
            "node",
            backend,
            ROUTES,
            settings.host,
            settings.port,
            tls=tls.for_users(settings),
            with_metrics=with_metrics,
        )
    )


def main() -> None:
    take_into_environment(sys.argv[2:])
    shell.run("contracts", HubSettings, _start)
