"""Who acts and why, and the ids and spans that tie an event to its cause."""

import secrets
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

from opentelemetry.trace import Span

from roost_domain.events import Event, Fact
from roost_domain.traces.captions import summary
from roost_platform import telemetry

_ALWAYS_IN_OWN_TRACE = ("workflow", "contract")
"""Their events are cited by session and span alone: from a run's state, and in envelopes."""


class Origin(NamedTuple):
    """As much of an event as it takes to follow from it."""

    session_id: str
    span_id: str
    traceparent: str = ""
    """Needed only if its span is not in its session's own trace."""


@dataclass(frozen=True)
class Cause:
    """Who acts. What a user asks for is a root; what a service does follows from the aggregate's latest event."""

    principal: str
    root: bool
    event: Origin | None = None

    def after(self, event: Origin | None) -> "Cause":
        """Caused by another aggregate's event. A new aggregate then joins that event's session."""
        return Cause(self.principal, root=False, event=event)

    @classmethod
    def user(cls, principal: str) -> "Cause":
        return cls(principal, root=True)

    @classmethod
    def answer(cls, principal: str) -> "Cause":
        """A user's reply to what the aggregate asked, which is no root."""
        return cls(principal, root=False)

    @classmethod
    def service(cls, name: str) -> "Cause":
        # A colon cannot be part of a token's name, so no user can pose as a service.
        return cls(f"roost:{name}", root=False)


def span_attributes(event: Event, kind: str, name: str) -> dict[str, str]:
    told = {"session_id": event.session_id, "span_id": event.span_id, "causality_id": event.causality_id}
    told |= {"principal": event.principal, "summary": summary(event), kind: name}
    return {f"roost.{key}": value for key, value in told.items()}


def make_events(
    kind: str, latest: Origin | None, facts: Sequence[Fact], cause: Cause, now: datetime
) -> tuple[list[Event], list[Span]]:
    """An aggregate's events share the session that its first one began.

    An event's span is the child of its cause's. A session that a request begins takes the id of that request's trace.
    """
    member, reason = latest or cause.event, None if cause.root else cause.event or latest
    session = member.session_id if member else (cause.root and telemetry.trace_id()) or secrets.token_hex(16)
    caused_by = reason.span_id if reason else ""
    last_cause = next((at for at, fact in enumerate(facts) if fact.causes_the_rest), len(facts))
    tree = [(type(fact).__name__, min(at - 1, last_cause)) for at, fact in enumerate(facts)]
    if reason and caused_by:
        parent = reason.traceparent or telemetry.traceparent_in(reason.session_id or session, caused_by)
        spans = telemetry.event_spans(tree, parent, session if kind in _ALWAYS_IN_OWN_TRACE else None)
    else:  # A task may serve requests for ever, so each wake stays in its request's trace.
        spans = telemetry.event_spans(tree, telemetry.traceparent(), None if latest and kind == "task" else session)
    events: list[Event] = []
    ids = secrets.token_hex(12 * len(facts))
    for fact, span, (_, above) in zip(facts, spans, tree, strict=True):
        events.append(
            Event(
                id=ids[24 * len(events) :][:24],
                type=type(fact).__name__,
                version=fact.version,
                time=now,
                principal=cause.principal,
                session_id=session,
                span_id=f"{span.get_span_context().span_id:016x}",
                causality_id=events[above].span_id if events else caused_by,
                data=fact.model_dump(mode="json"),
            )
        )
    return events, spans
