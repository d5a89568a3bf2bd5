"""Spans and structured logs. The standard `OTEL_*` variables say where spans go."""

import json
import logging
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import UTC, datetime
from random import getrandbits
from typing import Any

from opentelemetry import trace
from opentelemetry.context import Context, attach, detach
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, ConsoleSpanExporter, SpanExporter
from opentelemetry.sdk.trace.id_generator import RandomIdGenerator
from opentelemetry.sdk.trace.sampling import Decision, Sampler
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator


class _Ids(RandomIdGenerator):
    """The SDK has no other way to give a span ids that exist already."""

    _chosen: ContextVar[tuple[int, int]] = ContextVar("chosen", default=(0, 0))

    @contextmanager
    def choosing(self, trace_id: int, span_id: int = 0) -> Iterator[None]:
        token = self._chosen.set((trace_id, span_id))
        try:
            yield
        finally:
            self._chosen.reset(token)

    def generate_trace_id(self) -> int:
        return self._chosen.get()[0] or super().generate_trace_id()

    def generate_span_id(self) -> int:
        return self._chosen.get()[1] or super().generate_span_id()


class _IdsOnly(trace.Tracer, trace.TracerProvider):
    """While spans go nowhere, logs, events and headers still need their ids. The SDK's spans are slow."""

    def get_tracer(self, *_: Any, **__: Any) -> trace.Tracer:
        return self

    def start_span(self, name: str, context: Context | None = None, *_: Any, **__: Any) -> trace.Span:
        above = trace.get_current_span(context).get_span_context()
        return _unrecorded(
            above.trace_id or _IDS.generate_trace_id(), above.trace_flags if above.is_valid else _SAMPLED
        )

    @contextmanager
    def start_as_current_span(  # type: ignore[override]
        self, name: str, context: Context | None = None, *_: Any, **__: Any
    ) -> Iterator[trace.Span]:
        span = self.start_span(name, context)
        token = attach(trace.set_span_in_context(span))
        try:
            yield span
        finally:
            detach(token)


tracer = trace.get_tracer("roost")
_IDS = _Ids()
_HEX = re.compile("[0-9a-f]{1,32}")
_TRACEPARENT = re.compile("00-([0-9a-f]{32})-([0-9a-f]{16})-([0-9a-f]{2})")
_SAMPLED = trace.TraceFlags(trace.TraceFlags.SAMPLED)
_sampler: Sampler | None = None
"""None unless spans go somewhere."""
_propagator = TraceContextTextMapPropagator()
_log_fields: ContextVar[Mapping[str, str]] = ContextVar("log_fields")


def traceparent(span: trace.Span | None = None) -> str:
    """A span, by default the current one, as a W3C header value; "" outside any span."""
    ids = (span or trace.get_current_span()).get_span_context()
    return f"00-{ids.trace_id:032x}-{ids.span_id:016x}-{ids.trace_flags:02x}" if ids.is_valid else ""


def trace_id() -> str | None:
    """Of the current span."""
    return traceparent()[3:35] or None


def is_exporting() -> bool:
    return _sampler is not None


def event_spans(tree: Sequence[tuple[str, int]], parent: str, trace_id: str | None = None) -> list[trace.Span]:
    """`tree` has each one's name, and the index of an earlier one whose child it is. The first is `parent`'s.

    With `trace_id` they are in that trace, and a parent in another becomes a link.
    If no span goes anywhere, they are only ids, which is much quicker.
    """
    above = _parsed(parent)
    wanted = _number(trace_id) or above.trace_id or _IDS.generate_trace_id()
    is_child = wanted == above.trace_id
    flags = above.trace_flags if is_child else _flags(wanted)
    if _sampler and flags.sampled:
        doing = trace.get_current_span().get_span_context()
        near = {each.span_id: each for each in (doing, above) if each.is_valid}
        links = [trace.Link(each) for id, each in near.items() if not (is_child and id == above.span_id)]
        under, spans = trace.NonRecordingSpan(above) if is_child else trace.INVALID_SPAN, list[trace.Span]()
        for name, index in tree:
            with _IDS.choosing(wanted):
                spans.append(_start(name, spans[index] if spans else under, [] if spans else links))
        if spans[0].is_recording():
            return spans
    return [_unrecorded(wanted, flags) for _ in tree]


def _unrecorded(trace_id: int, flags: trace.TraceFlags) -> trace.Span:
    return trace.NonRecordingSpan(trace.SpanContext(trace_id, getrandbits(64) or 1, False, flags))


def export_message(name: str, session_id: str, span_id: str, causality_id: str, attributes: Mapping[str, str]) -> None:
    """A span with the ids that a contract's message carries."""
    under = trace.NonRecordingSpan(_parsed(traceparent_in(session_id, causality_id)))
    with _IDS.choosing(_number(session_id), _number(span_id)):
        span = _start(name, under, [])
    span.set_attributes(attributes)
    span.end()


def traceparent_in(session_id: str, span_id: str) -> str:
    """Of an event that is in its session's own trace."""
    return f"00-{session_id}-{span_id}-{_flags(_number(session_id)):02x}"


def _start(name: str, parent: trace.Span, links: Sequence[trace.Link]) -> trace.Span:
    return tracer.start_span(name, trace.set_span_in_context(parent), trace.SpanKind.PRODUCER, links=links)


def _flags(trace_id: int) -> trace.TraceFlags:
    """What every service decides for a trace that it begins."""
    if _sampler is None or _sampler.should_sample(Context(), trace_id, "").decision is Decision.RECORD_AND_SAMPLE:
        return _SAMPLED
    return trace.DEFAULT_TRACE_OPTIONS


def _number(id: str | None) -> int:
    return int(id, 16) if id and _HEX.fullmatch(id) else 0


def _parsed(traceparent: str) -> trace.SpanContext:
    if found := _TRACEPARENT.fullmatch(traceparent):
        trace_id, span_id, flags = int(found[1], 16), int(found[2], 16), int(found[3], 16)
        if trace_id and span_id:
            return trace.SpanContext(trace_id, span_id, True, trace.TraceFlags(flags))
    return trace.INVALID_SPAN_CONTEXT


@contextmanager
def continuing(parent: str | None) -> Iterator[None]:
    """Spans that start inside continue `parent`."""
    token = attach(continued(parent))
    try:
        yield
    finally:
        detach(token)


def continued(parent: str | None) -> Context:
    """The context in which a span continues `parent`; a new trace if that is missing or malformed."""
    if not parent:
        return Context()
    if (above := _parsed(parent)).is_valid:  # The usual form, for which the propagator is slow.
        return trace.set_span_in_context(trace.NonRecordingSpan(above), Context())
    return _propagator.extract({"traceparent": parent}, Context())


@contextmanager
def logging_with(**fields: str) -> Iterator[None]:
    """Add ids to every line logged inside, and by tasks started inside."""
    token = _log_fields.set({**_log_fields.get({}), **fields})
    try:
        yield
    finally:
        _log_fields.reset(token)


class _JsonLines(logging.Formatter):
    def __init__(self, service: str) -> None:
        super().__init__()
        self._service = service

    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "service": self._service,
            "message": record.getMessage(),
        }
        span = trace.get_current_span().get_span_context()
        if span.is_valid:
            line |= {"trace_id": f"{span.trace_id:032x}", "span_id": f"{span.span_id:016x}"}
        line |= _log_fields.get({})
        if record.exc_info:
            line["exception"] = self.formatException(record.exc_info)
        return json.dumps(line)


def _exporter() -> SpanExporter | None:
    has_endpoint = any(os.environ.get(f"OTEL_EXPORTER_OTLP_{name}") for name in ("ENDPOINT", "TRACES_ENDPOINT"))
    chosen = os.environ.get("OTEL_TRACES_EXPORTER") or ("otlp" if has_endpoint else "none")
    protocol = os.environ.get("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL") or os.environ.get("OTEL_EXPORTER_OTLP_PROTOCOL")
    if chosen == "none":
        return None
    if chosen == "console":
        return ConsoleSpanExporter()
    if chosen != "otlp" or (protocol or "http/protobuf") != "http/protobuf":
        raise SystemExit(
            "Error: spans go out as OTLP over HTTP only; set OTEL_TRACES_EXPORTER to otlp, console or none, "
            "and OTEL_EXPORTER_OTLP_PROTOCOL to http/protobuf"
        )
    # Imported here, because it costs each service several MB.
    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter

    return OTLPSpanExporter()


def start(service: str, log_level: str) -> None:
    global _sampler
    logging.logThreads = logging.logProcesses = logging.logMultiprocessing = False  # No line shows them.
    handler = logging.StreamHandler()
    handler.setFormatter(_JsonLines(service))
    logging.basicConfig(level=log_level.upper(), handlers=[handler], force=True)
    if (exporter := _exporter()) is None:
        trace.set_tracer_provider(_IdsOnly())
        return
    name = os.environ.get("OTEL_SERVICE_NAME") or f"roost-{service}"
    provider = TracerProvider(resource=Resource.create({"service.name": name}), id_generator=_IDS)
    provider.add_span_processor(BatchSpanProcessor(exporter))
    _sampler = provider.sampler
    trace.set_tracer_provider(provider)
