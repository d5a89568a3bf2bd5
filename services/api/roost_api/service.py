"""The api: Roost's front door. It keeps no state, so any number can run."""

from pydantic import Field

from roost_api import relay, tokens
from roost_api.approvals import routes as approvals_routes
from roost_api.backend import Backend
from roost_api.changes import routes as change_routes
from roost_api.config import routes as config_routes
from roost_api.console import pages
from roost_api.fleet import routes as fleet_routes
from roost_api.grpc.server import serve_grpc
from roost_api.tasks import routes, session_routes
from roost_api.traces import routes as trace_routes
from roost_api.usage import routes as usage_routes
from roost_api.workflows import routes as workflow_routes
from roost_platform import shell, tls
from roost_platform.http import openapi, server
from roost_platform.settings import NodeAddress, PostgresSettings

ROUTES = openapi.with_document(
    [
        *routes.routes,
        *session_routes.routes,
        *fleet_routes.routes,
        *tokens.routes,
        *usage_routes.routes,
        *approvals_routes.routes,
        *config_routes.routes,
        *workflow_routes.routes,
        *trace_routes.routes,
        *change_routes.routes,
    ]
)


class ApiSettings(PostgresSettings, NodeAddress):
    port: int = Field(8080, ge=0, le=65535, description="Serves the HTTP API.")
    grpc_port: int = Field(0, ge=0, le=65535, description="Serves the gRPC API. 0 lets the system choose.")


async def _start(service: shell.Service[ApiSettings]) -> None:
    settings, backend = service.settings, await Backend.start(service, service.settings.relay_node)
    served = [*ROUTES, *relay.routes]
    serving = server.serving(
        "api",
        backend,
        served,
        settings.host,
        settings.port,
        tls=tls.for_users(settings),
        rates=backend.rates,
        public=pages.answer,
    )
    await service.exits.enter_async_context(serving)
    await serve_grpc(service, backend, settings.grpc_port)


def main() -> None:
    shell.run("api", ApiSettings, _start)
