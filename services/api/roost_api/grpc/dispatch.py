"""The path of every call: authenticate, decode, handle, record. Logs, spans and metrics hold no metadata or message."""

import logging
import math
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import TypeAlias

import grpc
from google.protobuf.message import DecodeError
from opentelemetry.trace import Span, SpanKind, StatusCode
from prometheus_client import Counter, Histogram

from roost_api.backend import Backend
from roost_api.grpc.calls import HANDLERS, Call
from roost_api.grpc.schema import SERVICE, Message, new
from roost_domain.config.quota import QUOTA_EXCEEDED
from roost_domain.errors import InvalidError, RateLimitedError, RoostError, UnauthenticatedError
from roost_platform import telemetry
from roost_platform.watchdog import Watchdog

logger = logging.getLogger(__name__)
Context: TypeAlias = "grpc.aio.ServicerContext[bytes, bytes]"

_CALLS = Counter("roost_api_grpc_calls", "gRPC calls that have ended.", ["method", "status"])
_SECONDS = Histogram("roost_api_grpc_call_seconds", "From a gRPC call to the end of its answer.", ["method"])
_STATUSES = {
    400: grpc.StatusCode.INVALID_ARGUMENT,
    401: grpc.StatusCode.UNAUTHENTICATED,
    403: grpc.StatusCode.PERMISSION_DENIED,
    404: grpc.StatusCode.NOT_FOUND,
    409: grpc.StatusCode.FAILED_PRECONDITION,
    413: grpc.StatusCode.RESOURCE_EXHAUSTED,
    429: grpc.StatusCode.RESOURCE_EXHAUSTED,
    502: grpc.StatusCode.FAILED_PRECONDITION,
    503: grpc.StatusCode.UNAVAILABLE,
    504: grpc.StatusCode.DEADLINE_EXCEEDED,
}
# Clients drop an answer whose metadata is over 8 KiB, and a byte of a status message can take three.
_MAX_DETAIL_BYTES = 2048
_MAX_WARNINGS = 8
_MAX_WARNING = 512


@dataclass
class _Exchange:
    method: str
    context: Context
    fields: dict[str, str] = field(default_factory=dict)
    """For the log."""


class Dispatcher:
    def __init__(self, backend: Backend, watchdog: Watchdog) -> None:
        self._backend = backend
        self._watchdog = watchdog

    def handler(self) -> grpc.GenericRpcHandler:
        streaming, unary = grpc.unary_stream_rpc_method_handler, grpc.unary_unary_rpc_method_handler
        methods: dict[str, grpc.RpcMethodHandler[bytes, bytes | None]] = {
            method.name: (streaming if method.server_streaming else unary)(partial(self._handle, method.name))
            for method in SERVICE.methods
        }
        return grpc.method_handlers_generic_handler(SERVICE.full_name, methods)

    async def _handle(self, method: str, data: bytes, context: Context) -> bytes | None:
        exchange = _Exchange(method, context)
        metadata = {key: value for key, value in context.invocation_metadata() or () if isinstance(value, str)}
        parent = telemetry.continued(metadata.get("traceparent"))
        began, status = time.monotonic(), grpc.StatusCode.CANCELLED
        with telemetry.tracer.start_as_current_span(f"{SERVICE.full_name}/{method}", parent, SpanKind.SERVER) as span:
            try:
                answer = await self._run(exchange, metadata, data)
                status = grpc.StatusCode.OK
                return None if answer is None else bytes(answer.SerializeToString())
            except Exception as error:
                if context.cancelled() or context.done():  # A write to a client that has left.
                    return None
                refusal = _as_refusal(error)
                status, exchange.fields["code"] = _status(refusal), refusal.code
            finally:
                _record(exchange, span, status, time.monotonic() - began)
        detail = refusal.message.encode(errors="replace")[:_MAX_DETAIL_BYTES].decode(errors="ignore")
        trailers = [("roost-error-code", refusal.code)]
        if isinstance(refusal, RateLimitedError):
            trailers.append(("grpc-retry-pushback-ms", str(math.ceil(refusal.retry_after * 1000))))
        await context.abort(status, detail, tuple(trailers))
        return None

    async def _run(self, exchange: _Exchange, metadata: Mapping[str, str], data: bytes) -> Message:
        context = exchange.context
        scheme, _, token = metadata.get("authorization", "").strip().partition(" ")
        if scheme.lower() != "bearer":
            raise UnauthenticatedError("send the metadata `authorization: Bearer TOKEN`; `roost env` prints a token")
        token = token.strip()
        grant = await self._backend.tokens.authenticate(token)
        exchange.fields["principal"] = grant.name
        request = new(f"{exchange.method}Request")
        try:
            request.ParseFromString(data)
        except DecodeError:
            raise InvalidError(f"the message is not a {request.DESCRIPTOR.name}, or it nests too deep") from None

        async def send(message: Message) -> None:
            await context.write(message.SerializeToString())

        call = Call(request, self._backend, grant, context.time_remaining(), send, partial(_warn, context))
        with self._watchdog.watching(token, grant):
            return await HANDLERS[exchange.method](call)


def _warn(context: Context, warnings: list[str]) -> None:
    printable = (each.encode("unicode_escape").decode()[:_MAX_WARNING] for each in warnings[:_MAX_WARNINGS])
    context.set_trailing_metadata(tuple(("roost-warning", each) for each in printable))


def _status(refusal: RoostError) -> grpc.StatusCode:
    if refusal.code == QUOTA_EXCEEDED:
        return grpc.StatusCode.RESOURCE_EXHAUSTED
    return _STATUSES.get(refusal.status, grpc.StatusCode.INTERNAL)


def _as_refusal(error: Exception) -> RoostError:
    if isinstance(error, RoostError):
        return error
    logger.error("a gRPC call failed", exc_info=error)
    return RoostError("the api failed; its log says why")


def _record(exchange: _Exchange, span: Span, status: grpc.StatusCode, seconds: float) -> None:
    method = exchange.method
    _CALLS.labels(method, status.name).inc()
    _SECONDS.labels(method).observe(seconds)
    span.set_attributes({"rpc.system": "grpc", "rpc.method": method, "rpc.grpc.status_code": status.value[0]})
    if status in (grpc.StatusCode.INTERNAL, grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.DEADLINE_EXCEEDED):
        span.set_status(StatusCode.ERROR)
    with telemetry.logging_with(method=method, status=status.name, seconds=f"{seconds:.4f}", **exchange.fields):
        logger.info("gRPC %s %s", method, status.name)
