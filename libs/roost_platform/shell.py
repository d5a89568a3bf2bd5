"""What every service runs inside: settings, telemetry, NATS, probes and an orderly stop."""

import asyncio
import gc
import logging
import signal
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from typing import Generic, TypeVar

import prometheus_client
import uvloop
from aiohttp import web

from roost_platform import telemetry, tls
from roost_platform.background import Background, cancel
from roost_platform.bus import Bus
from roost_platform.commits import open_log
from roost_platform.settings import Settings, read_settings
from roost_platform.streams import Stream

logger = logging.getLogger(__name__)
C = TypeVar("C", bound=Settings)
C_co = TypeVar("C_co", bound=Settings, covariant=True)


@dataclass(frozen=True)
class Service(Generic[C_co]):
    settings: C_co
    bus: Bus
    log: Stream
    exits: AsyncExitStack
    """Unwound at SIGTERM, while `background` and NATS still work."""
    background: Background
    readiness: list[Callable[[], str | None]] = field(default_factory=list)
    """Each says what is wrong, or None."""


def run(name: str, settings_type: type[C], start: Callable[[Service[C]], Awaitable[None]]) -> None:
    """Run a service until SIGTERM. It is ready once `start` returns."""
    settings = read_settings(settings_type)
    tls.for_calling(settings)  # Bad files are refused before anything starts.
    telemetry.start(name, settings.log_level)
    if refusal := uvloop.run(_serve(name, settings, start)):
        raise refusal


async def _serve(name: str, settings: C, start: Callable[[Service[C]], Awaitable[None]]) -> SystemExit | None:
    started: Service[C] | None = None

    def not_ready() -> str | None:
        if started is None:
            return "starting"
        if stop.done():
            return "stopping"
        if not started.bus.nats.is_connected:
            return "NATS is not connected"
        return next(filter(None, (check() for check in started.readiness)), None)

    async def start_up() -> SystemExit | None:
        nonlocal started
        bus = await Bus.connect(settings, name)
        exits.push_async_callback(bus.close)
        background = Background()
        exits.push_async_callback(background.close)
        service = Service(settings, bus, await open_log(bus), exits, background)
        try:
            await start(service)
        except SystemExit as refusal:  # Raised in a task, it would end the loop under a traceback.
            return refusal
        gc.freeze()  # Later collections skip the imports' objects, so their pauses are short.
        gc.set_threshold(10_000)  # Most objects are gone by then, without a collection.
        started = service
        logger.info("ready")
        return None

    loop = asyncio.get_running_loop()
    stop: asyncio.Future[None] = loop.create_future()
    for number in (signal.SIGTERM, signal.SIGINT):
        loop.add_signal_handler(number, lambda: None if stop.done() else stop.set_result(None))
    async with AsyncExitStack() as exits:
        if settings.has_ops_listener:
            await _serve_probes(settings, exits, not_ready)
        starting = asyncio.create_task(start_up())
        await asyncio.wait((starting, stop), return_when=asyncio.FIRST_COMPLETED)
        if starting.done() and (refusal := starting.result()):
            return refusal
        await stop
        await cancel(starting)
        logger.info("stopping")
    return None


def metrics_page() -> web.Response:
    return web.Response(
        body=prometheus_client.generate_latest(), headers={"Content-Type": prometheus_client.CONTENT_TYPE_LATEST}
    )


async def _serve_probes(settings: Settings, exits: AsyncExitStack, not_ready: Callable[[], str | None]) -> None:
    async def healthz(_: web.Request) -> web.Response:
        return web.Response(text="ok\n")

    async def readyz(_: web.Request) -> web.Response:
        fault = not_ready()
        return web.Response(status=503 if fault else 200, text=f"{fault or 'ok'}\n")

    async def metrics(_: web.Request) -> web.Response:
        return metrics_page()

    app = web.Application()
    app.add_routes([web.get("/healthz", healthz), web.get("/readyz", readyz), web.get("/metrics", metrics)])
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)
    await runner.setup()
    exits.push_async_callback(runner.cleanup)
    await web.TCPSite(runner, settings.host, settings.ops_port, ssl_context=tls.for_users(settings)).start()
