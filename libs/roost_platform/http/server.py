"""The listening socket. A handler is cancelled when its client goes away."""

import asyncio
import logging
import ssl
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from functools import cache

from aiohttp import web
from prometheus_client import Gauge

from roost_domain.errors import InvalidError
from roost_domain.units import format_bytes
from roost_platform.background import Background
from roost_platform.http.dispatch import Backend, Dispatcher, refusal
from roost_platform.http.routing import Route
from roost_platform.quotas.rates import Rates
from roost_platform.shell import metrics_page
from roost_platform.watchdog import CHECK_SECONDS, GRACE_SECONDS, Watchdog

logger = logging.getLogger(__name__)
MAX_URL_BYTES = 256 * 1024  # A command's arguments travel in it.
MAX_HEADER_BYTES = 8 * 1024
_IDLE_SECONDS = 300


class _Connection(web.RequestHandler):
    def handle_error(
        self, request: web.BaseRequest, status: int = 500, exc: BaseException | None = None, message: str | None = None
    ) -> web.StreamResponse:
        if status != InvalidError.status:
            return super().handle_error(request, status, exc, message)
        # aiohttp would log the offending line, which may hold a token, and answer in plain text.
        logger.info("a request was not valid HTTP: %s", type(exc).__name__)
        limits = f"a URL of at most {format_bytes(MAX_URL_BYTES)} and headers of {format_bytes(MAX_HEADER_BYTES)} each"
        response = refusal(InvalidError(f"the request must be plain HTTP/1.1, with {limits}", code="bad_http"))
        response.force_close()
        return response


class _Server(web.Server):
    def __call__(self) -> web.RequestHandler:
        return _Connection(
            self,
            loop=asyncio.get_running_loop(),
            access_log=None,  # type: ignore[arg-type]
            keepalive_timeout=_IDLE_SECONDS,
            max_line_size=MAX_URL_BYTES,
            max_field_size=MAX_HEADER_BYTES,
            auto_decompress=False,
        )


@cache
def _open_requests(service: str) -> Gauge:
    return Gauge(f"roost_{service}_open_requests", "Requests, streams and sessions under way.")


@asynccontextmanager
async def serving(
    service: str,
    backend: Backend,
    routes: Sequence[Route],
    host: str,
    port: int,
    *,
    tls: ssl.SSLContext | None = None,
    rates: Rates | None = None,
    with_metrics: bool = False,
    public: Callable[[web.BaseRequest], web.StreamResponse | None] | None = None,
) -> AsyncIterator[None]:
    """`public` sees each request first, and may answer it without a token."""
    watchdog, background = Watchdog(backend.tokens, service), Background()
    _open_requests(service).set_function(lambda: len(watchdog))
    dispatcher = Dispatcher(service, backend, routes, watchdog, rates)

    async def handle(request: web.BaseRequest) -> web.StreamResponse:
        if public and (response := public(request)) is not None:
            return response
        return metrics_page() if with_metrics and request.path == "/metrics" else await dispatcher.handle(request)

    server = _Server(handle, handler_cancellation=True)
    runner = web.ServerRunner(server, shutdown_timeout=GRACE_SECONDS)
    async with AsyncExitStack() as exits:
        exits.push_async_callback(background.close)
        background.every(CHECK_SECONDS, watchdog.check)
        await runner.setup()
        exits.push_async_callback(runner.cleanup)
        exits.push_async_callback(watchdog.stop)
        site = web.TCPSite(runner, host, port, backlog=1024, ssl_context=tls)
        await site.start()
        exits.push_async_callback(site.stop)
        yield
