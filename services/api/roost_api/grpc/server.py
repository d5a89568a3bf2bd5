"""The gRPC listener. Health and reflection need no token: they tell nothing that proto/ and /readyz do not."""

from typing import Any

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc  # type: ignore[import-untyped]
from grpc_reflection.v1alpha import reflection  # type: ignore[import-untyped]

from roost_api.backend import Backend
from roost_api.grpc.dispatch import Dispatcher
from roost_api.grpc.schema import SERVICE
from roost_platform.addresses import host_and_port
from roost_platform.http.inputs import MAX_BODY_BYTES
from roost_platform.shell import Service
from roost_platform.watchdog import CHECK_SECONDS, GRACE_SECONDS, MAX_OPEN_REQUESTS, Watchdog

_OPTIONS = {
    "grpc.max_receive_message_length": MAX_BODY_BYTES,
    "grpc.so_reuseport": 0,  # Or two stacks on one port would each get some of the other's calls.
    "grpc.max_connection_idle_ms": 300_000,
    "grpc.keepalive_time_ms": 60_000,  # Ends the watches of a client that has vanished.
    "grpc.keepalive_permit_without_calls": 1,
    "grpc.http2.min_ping_interval_without_data_ms": 5_000,
}


async def serve_grpc(service: Service[Any], backend: Backend, port: int) -> None:
    watchdog, probe = Watchdog(backend.tokens), health.aio.HealthServicer()
    server = grpc.aio.server(
        handlers=[Dispatcher(backend, watchdog).handler()],
        options=list(_OPTIONS.items()),
        maximum_concurrent_rpcs=MAX_OPEN_REQUESTS,
    )
    health_pb2_grpc.add_HealthServicer_to_server(probe, server)
    reflection.enable_server_reflection([SERVICE.full_name, health.SERVICE_NAME, reflection.SERVICE_NAME], server)
    address = host_and_port(service.settings.host, port)
    try:
        if (key := service.settings.tls_key_file) and (certificate := service.settings.tls_cert_file):
            server.add_secure_port(address, grpc.ssl_server_credentials([(key.read_bytes(), certificate.read_bytes())]))
        else:
            server.add_insecure_port(address)
    except RuntimeError:
        raise OSError(f"cannot listen for gRPC on {address}; free that port, or change ROOST_GRPC_PORT") from None
    was_connected = None

    async def show_health() -> None:
        nonlocal was_connected
        if (connected := backend.bus.nats.is_connected) != was_connected:
            was_connected, states = connected, health_pb2.HealthCheckResponse
            for name in ("", SERVICE.full_name):
                await probe.set(name, states.SERVING if connected else states.NOT_SERVING)

    await show_health()
    await server.start()
    service.exits.push_async_callback(server.stop, GRACE_SECONDS)
    service.exits.push_async_callback(watchdog.stop)
    service.exits.push_async_callback(probe.enter_graceful_shutdown)
    service.background.every(CHECK_SECONDS, watchdog.check)
    service.background.every(CHECK_SECONDS, show_health)
