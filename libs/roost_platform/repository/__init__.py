"""The one load-decide-append loop.

An append expects the last sequence of `<key>.*`, across incarnations. That makes it the fence, and also keeps a name
unique: only the newest incarnation can still be alive.
"""

import asyncio
import logging
from collections.abc import AsyncGenerator, Callable, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cache, lru_cache
from typing import Generic

from opentelemetry.trace import Span, StatusCode
from prometheus_client import Counter

from roost_domain.errors import InvalidError, RoostError, UnavailableError
from roost_domain.events import Aggregate, Command, Event, Fact, S
from roost_domain.resources import check_name
from roost_domain.traces.captions import is_failure, summary
from roost_platform import telemetry
from roost_platform.background import Nudge
from roost_platform.commits import SETTLED, Commit, SavedState
from roost_platform.repository.causes import Cause, Origin, make_events, span_attributes
from roost_platform.repository.heads import Cache, Head, Key, advance, catch_up, head_at
from roost_platform.streams import Message, SequenceConflictError, Stream

__all__ = ["RECHECK_SECONDS", "Cause", "Head", "Key", "Origin", "Outcome", "Repository", "span_attributes"]

logger = logging.getLogger(__name__)
_EVENTS = Counter("roost_events_appended", "Events appended to the log.", ["type"])
_events_of = cache(_EVENTS.labels)
_CONFLICTS = Counter("roost_append_conflicts", "Appends that lost to another writer and were decided again.")

SAVE_STATE_EVERY = 24
SAVED_STATE_BYTES = 512 * 1024
"""A larger state is not saved, and a large one less often, so that saving stays a small share of the log."""
RESTING_COMMIT_BYTES = 8 * 1024
"""A commit after which the aggregate rests carries the state, if it then stays this small."""
APPEND_PATIENCE = 10
RECHECK_SECONDS = 2


@dataclass(frozen=True, slots=True)
class Outcome(Generic[S]):
    head: Head[S]
    facts: Sequence[Fact]
    """What this command decided; empty if it changed nothing."""


class Repository(Generic[S]):
    def __init__(
        self,
        log: Stream,
        aggregate: Aggregate[S],
        *,
        headers: Callable[[S, datetime], dict[str, str]] | None = None,
        log_level: int = logging.INFO,
    ) -> None:
        """`headers` says more about the state after each commit, to those who hear only headers."""
        self.log = log
        self._aggregate = aggregate
        self._headers = headers
        self._log_level = log_level
        self._cache: Cache[S] = Cache()

    def cached(self, key: Key) -> Head[S] | None:
        """What this process last saw. It may be out of date."""
        return self._cache.get(key)

    async def load(self, key: Key) -> Head[S]:
        """Shows every append that was acknowledged before the call."""
        before = self._cache.get(key)
        last = await self.log.last(self._filter(key))
        if before and self._cache.get(key) is before and _is_purged(before, last):
            self._cache.forget(key)
        if last is None:
            return Head()
        known = self._cache.get(key)
        if known and known.sequence >= last.sequence:
            return self._cache.remember(key, known)
        head = await catch_up(self.log, self._aggregate, known, last)
        return self._cache.remember(key, head) if head.sequence else await self.load(key)

    async def load_incarnation(self, key: Key, incarnation: str) -> Head[S]:
        """One that need not be the latest."""
        last = await self.log.last(self._filter((*key, incarnation)).removesuffix(".*"))
        return await catch_up(self.log, self._aggregate, None, last) if last else Head()

    async def execute(self, key: Key, command: Command[S], cause: Cause, *, likely_new: bool = False) -> Outcome[S]:
        """Decide on the latest state and append the result. `likely_new` saves a read if the key has never been used.

        After UnavailableError the commit may be stored or not, so commands are safe to repeat.
        """
        # The append checks a cached state, but nothing checks a refusal or an empty decision.
        head = self._cache.get(key) or (Head() if likely_new else None)
        while True:
            fresh = head is None
            head = head or await self.load(key)
            now = datetime.now(UTC)
            try:
                facts = command(head.state, now)
            except RoostError:
                if fresh:
                    raise
                facts = ()
            if facts:
                if stored := await self._commit(key, head, facts, cause, now):
                    return Outcome(self._cache.remember(key, stored), facts)
                _CONFLICTS.inc()
            elif fresh:
                return Outcome(head, ())
            head = None

    def changes(self, key: Key) -> AbstractAsyncContextManager[Nudge]:
        return self.log.changes(self._filter(key))

    async def follow(self, key: Key, head: Head[S]) -> AsyncGenerator[Head[S]]:
        """Every commit after `head`, in order, until the aggregate ends. Waits out NATS's absence."""
        async with self.changes(key) as changed:
            while head.state is not None:
                try:
                    messages = await self.log.read(head.subject, head.sequence)
                except UnavailableError:
                    messages = []
                for message in messages:
                    head = advance(self._aggregate, head, message, Commit.model_validate_json(message.data))
                    yield head
                if not messages:
                    await changed.wait(RECHECK_SECONDS)

    def _filter(self, key: Key) -> str:
        return _filter(self.log.prefix, self._aggregate.kind, key)

    async def _commit(
        self, key: Key, head: Head[S], facts: Sequence[Fact], cause: Cause, now: datetime
    ) -> Head[S] | None:
        """The new head, or None if another writer came first."""
        incarnation = self._aggregate.incarnation(facts[0])
        is_first = head.state is None or incarnation is not None
        events, spans = make_events(self._aggregate.kind, None if is_first else head.origin, facts, cause, now)
        state = head.state
        for event in events:
            state = self._aggregate.apply(state, event)
        if is_first:
            subject = self._filter(key)[:-1] + (incarnation or events[0].id)
            commit = Commit(events=events, previous=0, base=0)
            data = commit.as_bytes()
        else:
            subject = head.subject
            commit, data = self._following(head, events, state, rests=facts[-1].comes_to_rest)
        headers = {"traceparent": telemetry.traceparent(spans[-1])}
        if self._headers and state is not None:
            headers |= self._headers(state, now)
        if state is not None and self._aggregate.is_settled(state, now):
            headers[SETTLED] = "1"
        sequence = await self._append(key, subject, commit.id, data, head.sequence, headers)
        if sequence is None:
            return None  # The spans never end, so they are not exported: these events did not happen.
        for event, span in zip(events, spans, strict=True):
            await self._announce(key, event, span)
        return head_at(self._aggregate, head, Message(subject, sequence, data, headers), commit, state)

    def _following(self, head: Head[S], events: list[Event], state: S | None, *, rests: bool) -> tuple[Commit, bytes]:
        """The commit after `head`, with the state if it is time to save that."""
        if state is not None:
            depth, most = head.depth + 1, min(SAVED_STATE_BYTES, (head.depth + 1) * 2000)
            is_time = depth >= SAVE_STATE_EVERY and self._aggregate.weight(state) <= most
            if is_time or rests:
                saved = SavedState(version=self._aggregate.state_version, value=state.model_dump(mode="json"))
                commit = Commit(events=events, previous=head.sequence, base=0, state=saved)
                if len(data := commit.as_bytes()) <= RESTING_COMMIT_BYTES or is_time:
                    return commit, data
        commit = Commit(events=events, previous=head.sequence, base=head.base)
        return commit, commit.as_bytes()

    async def _append(
        self, key: Key, subject: str, commit_id: str, data: bytes, expected: int, extra: dict[str, str]
    ) -> int | None:
        headers = extra | {
            "Nats-Expected-Last-Subject-Sequence": str(expected),
            "Nats-Expected-Last-Subject-Sequence-Subject": self._filter(key),
        }
        clock = asyncio.get_running_loop().time
        deadline = clock() + APPEND_PATIENCE
        while True:
            try:
                try:
                    return await self.log.append(subject, data, headers)
                except SequenceConflictError:
                    # A lost acknowledgement looks like a conflict, so see whose commit is there.
                    winner = await self.log.next(self._filter(key), expected)
                    ours = winner and Commit.model_validate_json(winner.data).id == commit_id
                    return winner.sequence if winner and ours else None
            except UnavailableError:
                if clock() > deadline:
                    raise
                await asyncio.sleep(0.1)

    async def _announce(self, key: Key, event: Event, span: Span) -> None:
        if logger.isEnabledFor(self._log_level):
            ids = {"session_id": event.session_id, "span_id": event.span_id, "causality_id": event.causality_id}
            with telemetry.logging_with(**ids, principal=event.principal):
                logger.log(self._log_level, "%s %s: %s", self._aggregate.kind, "/".join(key), event.type)
        _events_of(event.type).inc()
        if span.is_recording():
            span.set_attributes(span_attributes(event, self._aggregate.kind, "/".join(key)))
            if is_failure(event):
                span.set_status(StatusCode.ERROR, summary(event))
            span.end()
        parent = {"traceparent": telemetry.traceparent(span)}
        await self.log.bus.announce(f"roost.session.{event.session_id}", event.as_bytes(), parent, urgent=False)


@lru_cache(maxsize=1024)
def _filter(prefix: str, kind: str, key: Key) -> str:
    try:
        return ".".join((prefix, kind, *map(check_name, key), "*"))
    except ValueError as error:
        raise InvalidError(str(error)) from None


def _is_purged(head: Head[S], last: Message | None) -> bool:
    """`last` was read after `head`. Retention may keep an earlier incarnation for longer than a later one."""
    return last is None or (last.subject != head.subject and last.sequence < head.sequence)
