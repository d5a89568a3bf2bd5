"""The span of a request that the worker makes for a task. It has no path, header or error text, which can be secret."""

from collections.abc import Callable, Iterator, MutableMapping
from contextlib import contextmanager

from opentelemetry.trace import SpanKind, StatusCode

from roost_platform import telemetry
from roost_worker.actors.tenure import Tenure


@contextmanager
def outbound_span(
    tenure: Tenure, method: str, host: str, port: int, headers: MutableMapping[str, str]
) -> Iterator[Callable[[int], None]]:
    """Gives a function that takes the answer's status. It takes the guest's place in a `traceparent`, and adds none."""
    if not telemetry.is_exporting():
        yield lambda status: None
        return
    given = headers.get("traceparent")
    parent = telemetry.continued(given) if given else tenure.latest_span
    attributes = {"http.request.method": method, "server.address": host, "roost.task": tenure.state.actor}
    span = telemetry.tracer.start_span(f"{method} {host}", parent, SpanKind.CLIENT, attributes | {"server.port": port})
    if given:
        headers["traceparent"] = telemetry.traceparent(span)

    def answered(status: int) -> None:
        span.set_attribute("http.response.status_code", status)
        if status >= 400:
            span.set_status(StatusCode.ERROR)

    try:
        yield answered
    except Exception as error:
        span.set_status(StatusCode.ERROR, type(error).__name__)
        raise
    finally:
        span.end()
