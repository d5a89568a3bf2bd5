"""The path of every request: authenticate, route, authorise, count, parse, handle, record.

Only the two probes are answered without a token. Logs, spans and metrics hold no query, header or body.
"""

import asyncio
import base64
import logging
import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from http import HTTPMethod
from typing import Any, Protocol

from aiohttp import web
from opentelemetry.trace import Span, SpanKind, StatusCode
from prometheus_client import Counter, Histogram

from roost_domain.errors import NotFoundError, RoostError, UnauthenticatedError, UnavailableError
from roost_platform import telemetry
from roost_platform.auth import Authenticator
from roost_platform.bus import Bus
from roost_platform.http import inputs
from roost_platform.http.calls import Call
from roost_platform.http.routing import NoQuery, PassedOn, Route
from roost_platform.problems import problem
from roost_platform.quotas.rates import Rates
from roost_platform.watchdog import Watchdog

logger = logging.getLogger(__name__)
_CLIENT_LEFT = 499
_MAX_LOGGED_PATH = 256
_BEARER_PROTOCOL = "roost.bearer."


class Backend(Protocol):
    @property
    def bus(self) -> Bus: ...

    @property
    def tokens(self) -> Authenticator: ...


@cache
def _metrics(service: str) -> tuple[Counter, Histogram]:
    return (
        Counter(f"roost_{service}_requests", "HTTP requests that have ended.", ["method", "route", "status"]),
        Histogram(f"roost_{service}_request_seconds", "From a request to the end of its answer.", ["method", "route"]),
    )


class MethodNotAllowedError(RoostError):
    status = 405
    code = "method_not_allowed"

    def __init__(self, methods: Sequence[str]) -> None:
        self.allowed = ", ".join(methods)
        super().__init__(f"this path takes only {self.allowed}")


def refusal(error: RoostError) -> web.Response:
    headers, body = problem(error)
    if isinstance(error, MethodNotAllowedError):
        headers["Allow"] = error.allowed
    return web.Response(status=error.status, headers=headers, body=body)


@dataclass
class _Exchange:
    """What is known of a request so far."""

    request: web.BaseRequest
    route: Route | None
    raw_names: dict[str, str]
    principal: str = ""
    call: Call[Any] | None = None
    error: RoostError | None = None

    @property
    def begun(self) -> web.StreamResponse | None:
        return self.call.begun if self.call else None


class Dispatcher:
    def __init__(
        self, service: str, backend: Backend, routes: Sequence[Route], watchdog: Watchdog, rates: Rates | None
    ) -> None:
        self._service = service
        self._backend = backend
        self._rates = rates
        self._routes = routes
        self._watchdog = watchdog

    async def handle(self, request: web.BaseRequest) -> web.StreamResponse:
        path = request.rel_url.raw_path
        if path in ("/healthz", "/readyz") and request.method in ("GET", "HEAD"):
            if path == "/readyz" and not self._backend.bus.nats.is_connected:
                return refusal(UnavailableError("NATS is not connected"))
            return web.Response(text="ok\n")
        exchange = _Exchange(request, None, {})
        for route in self._routes:
            if route.method == request.method and (found := route.pattern.fullmatch(path)):
                exchange = _Exchange(request, route, found.groupdict())
        parent = telemetry.continued(request.headers.get("traceparent"))
        began, status = time.monotonic(), None
        with telemetry.tracer.start_as_current_span("HTTP", parent, SpanKind.SERVER) as span:
            try:
                response = await self._answer(exchange)
                status = response.status
                return response
            finally:
                status = status or (_CLIENT_LEFT if exchange.begun is None else exchange.begun.status)
                _record(self._service, exchange, span, status, time.monotonic() - began)

    async def _answer(self, exchange: _Exchange) -> web.StreamResponse:
        try:
            return await self._run(exchange)
        except RoostError as error:
            exchange.error = error
        except Exception as error:
            transport = exchange.request.transport
            if isinstance(error, ConnectionError) and (transport is None or transport.is_closing()):
                raise asyncio.CancelledError from None  # As aiohttp does when it is first to see the client go.
            logger.exception("a request failed")
            exchange.error = RoostError(f"the {self._service} failed; its log says why")
        if exchange.call is None or exchange.begun is None:
            return refusal(exchange.error)
        await exchange.call.break_off(exchange.error)
        return exchange.begun

    async def _run(self, exchange: _Exchange) -> web.StreamResponse:
        request, route = exchange.request, exchange.route
        token = bearer_token(request)
        grant = await self._backend.tokens.authenticate(token)
        exchange.principal = grant.name
        if route is None:
            raise self._unrouted(request)
        names = inputs.parse_names(exchange.raw_names)
        route.authorise(grant, names)
        if self._rates:
            self._rates.count(route.counts_against(grant, names))
        exchange.call = Call(request, self._backend, grant, names)
        with self._watchdog.watching(token, grant):
            if isinstance(route, PassedOn):
                return await route.handler(exchange.call)
            given = {"query": inputs.parse_query(request, route.models.get("query", NoQuery))}
            if "body" in route.models:
                given["body"] = await inputs.parse_body(request, route.models["body"], route.max_body)
            return await route.handler(exchange.call, **{name: given[name] for name in route.models})

    def _unrouted(self, request: web.BaseRequest) -> RoostError:
        if methods := [route.method for route in self._routes if route.pattern.fullmatch(request.rel_url.raw_path)]:
            return MethodNotAllowedError(methods)
        return NotFoundError("there is no such route; /v1/openapi.json lists them", code="no_such_route")


def bearer_token(request: web.BaseRequest) -> str:
    if "Authorization" not in request.headers and (offered := _offered_token(request)):
        return offered
    scheme, _, token = request.headers.get("Authorization", "").partition(" ")
    if scheme.lower() != "bearer" or not token.strip():
        raise UnauthenticatedError("send a token as `Authorization: Bearer TOKEN`; `roost env` prints one")
    return token.strip()


def _offered_token(request: web.BaseRequest) -> str | None:
    """A browser can set no header on a WebSocket, and a token in the URL would end up in logs."""
    for protocol in map(str.strip, request.headers.get("Sec-WebSocket-Protocol", "").split(",")):
        if protocol.startswith(_BEARER_PROTOCOL):
            try:
                return base64.b64decode(protocol.removeprefix(_BEARER_PROTOCOL) + "==", b"-_").decode()
            except ValueError:
                raise UnauthenticatedError(f"put the token after `{_BEARER_PROTOCOL}` in base64url") from None
    return None


def _record(service: str, exchange: _Exchange, span: Span, status: int, seconds: float) -> None:
    # A client must not be able to invent label values.
    method = exchange.request.method if exchange.request.method in HTTPMethod.__members__ else "_OTHER"
    template = exchange.route.path if exchange.route else ""
    requests, durations = _metrics(service)
    requests.labels(method, template, status).inc()
    durations.labels(method, template).observe(seconds)
    span.update_name(f"{method} {template}".strip())
    span.set_attributes({"http.request.method": method, "http.route": template, "http.response.status_code": status})
    if status >= 500:
        span.set_status(StatusCode.ERROR)
    fields = {"method": method, "route": template, "status": str(status), "seconds": f"{seconds:.4f}"}
    fields |= {"principal": exchange.principal} | ({"code": exchange.error.code} if exchange.error else {})
    with telemetry.logging_with(**fields):
        logger.info("%s %s %s", method, exchange.request.rel_url.raw_path[:_MAX_LOGGED_PATH], status)
