"""An edge node's service. `relay-cli node up` runs it, beside a NATS leaf node of its own."""

import sys
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from re import Pattern

from aiohttp import web

from roost_contracts.backend import Backend, Call, enter
from roost_contracts.edge.opening import open_edge
from roost_contracts.peers import out_of_reach
from roost_contracts.routes import OF_THE_HUB, all_routes
from roost_contracts.settings import EdgeSettings, take_into_environment
from roost_domain.errors import UnavailableError
from roost_domain.relay.identity import HUB
from roost_platform import shell
from roost_platform.http import openapi, server
from roost_platform.http.dispatch import bearer_token
from roost_platform.http.routing import PassedOn, Route
from roost_platform.relay.forwarding import Forwarder, forwarding_to


@dataclass(frozen=True)
class _AtTheHub(PassedOn):
    @cached_property
    def pattern(self) -> Pattern[str]:
        return Route(self.method, self.path, self.handler, self.role, {}).pattern


def _routes(hub: Forwarder) -> list[Route]:
    async def forward(call: Call) -> web.StreamResponse:
        node = await enter(call)
        if not node.peers.is_reachable(HUB):
            raise out_of_reach(HUB)
        response = await hub.forward(call.request, call.request.raw_path, bearer_token(call.request))
        if call.request.method != "GET" and node.uplink:
            with suppress(UnavailableError):  # So that the next request here sees the change.
                await node.uplink.digest.sync()
        return response

    routes = openapi.with_document(all_routes(), "Relay")
    return [
        _AtTheHub(each.method, each.path, forward, "read", {}) if each.handler in OF_THE_HUB else each
        for each in routes
    ]


async def _start(service: shell.Service[EdgeSettings]) -> None:
    settings, exits, backend = service.settings, service.exits, Backend(service, lambda: open_edge(service))
    await backend.open_now()
    exits.push_async_callback(backend.close)
    routes = _routes(await exits.enter_async_context(forwarding_to(settings.bootstrap)))
    await exits.enter_async_context(
        server.serving("node", backend, routes, settings.host, settings.port, with_metrics=True)
    )


if __name__ == "__main__":
    take_into_environment(sys.argv[1:], "relay-cli node up")
    shell.run("contracts", EdgeSettings, _start)
