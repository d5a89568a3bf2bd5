"""The span, metrics and log line of a request or call. None holds a token or a query, and no metric names a task."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache

from opentelemetry.trace import SpanKind, StatusCode
from prometheus_client import Counter, Gauge, Histogram

from roost_platform import telemetry
from roost_router.access import Call

logger = logging.getLogger(__name__)
_REQUESTS = Counter(
    "roost_router_requests", "Finished requests, by status class and by the router's error code.", ["status", "error"]
)
_IN_FLIGHT = Gauge("roost_router_requests_in_flight", "Requests that have begun and not ended.")
_FIRST_BYTE = Histogram(
    "roost_router_response_head_seconds",
    "From a request's head to the head of the task's response, with any wake.",
    buckets=(0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10, 60),
)
_CALLS = Counter(
    "roost_router_grpc_calls", "Finished gRPC calls, by status and by the router's error code.", ["code", "error"]
)
_CALLS_IN_FLIGHT = Gauge("roost_router_grpc_calls_in_flight", "gRPC calls that have begun and not ended.")
_DROPPED = Counter("roost_router_grpc_connections_dropped", "Clients' connections ended for breaking a rule or limit.")
_SERVER_FAULTS = ("UNKNOWN", "DEADLINE_EXCEEDED", "UNIMPLEMENTED", "INTERNAL", "UNAVAILABLE", "DATA_LOSS")
CLIENT_GONE = "client_gone"
_MAX_TEXT = 256


@dataclass(slots=True)
class Outcome:
    began: float
    status: int = 0
    """0 until a response's head has been sent."""
    error: str = ""

    def answered(self, status: int) -> None:
        self.status = status
        _FIRST_BYTE.observe(time.monotonic() - self.began)


@dataclass(slots=True)
class CallOutcome(Outcome):
    code: str = ""
    """The name of the gRPC status, once the call has ended."""


def count_dropped() -> None:
    _DROPPED.inc()


def count(status: int, error: str) -> None:
    _requests(status // 100, error).inc()


@cache
def _requests(hundreds: int, error: str) -> Counter:
    return _REQUESTS.labels(f"{hundreds}xx" if hundreds else "none", error)


@contextmanager
def observing(call: Call, traceparent: str) -> Iterator[Outcome]:
    method, path, actor = call.method[:_MAX_TEXT], call.path[:_MAX_TEXT], call.actor[:_MAX_TEXT]
    attributes = {"http.request.method": method, "url.path": path, "roost.task": actor}
    outcome = Outcome(time.monotonic())
    parent = telemetry.continued(traceparent)
    with telemetry.tracer.start_as_current_span("route", parent, SpanKind.SERVER, attributes) as span:
        _IN_FLIGHT.inc()
        try:
            yield outcome
        finally:
            _IN_FLIGHT.dec()
            count(outcome.status, outcome.error)
            if outcome.status:
                span.set_attribute("http.response.status_code", outcome.status)
            if outcome.error:
                span.set_attribute("error.type", outcome.error)
            failed = outcome.error not in ("", CLIENT_GONE)
            if outcome.status >= 500 or (failed and outcome.status < 400):
                span.set_status(StatusCode.ERROR)
            level = logging.INFO if failed else logging.DEBUG
            logger.log(level, "%s %r for %r: %d %s", method, path, actor, outcome.status, outcome.error or "relayed")


@contextmanager
def observing_grpc(call: Call, traceparent: str, outcome: CallOutcome) -> Iterator[None]:
    method, actor = call.path[:_MAX_TEXT].removeprefix("/"), call.actor[:_MAX_TEXT]
    attributes = {"rpc.system": "grpc", "rpc.method": method, "roost.task": actor}
    parent = telemetry.continued(traceparent)
    with telemetry.tracer.start_as_current_span("route", parent, SpanKind.SERVER, attributes) as span:
        _CALLS_IN_FLIGHT.inc()
        try:
            yield
        finally:
            _CALLS_IN_FLIGHT.dec()
            _CALLS.labels(outcome.code, outcome.error).inc()
            span.set_attribute("rpc.response.status_code", outcome.code)
            if outcome.error:
                span.set_attribute("error.type", outcome.error)
            if outcome.code in _SERVER_FAULTS:
                span.set_status(StatusCode.ERROR)
            level = logging.DEBUG if outcome.error in ("", CLIENT_GONE) else logging.INFO
            logger.log(level, "gRPC %r for %r: %s %s", method, actor, outcome.code, outcome.error or "relayed")
