"""An aggregate as of one commit: folding commits into it, and remembering the latest ones."""

from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Generic

from roost_domain.errors import RoostError
from roost_domain.events import Aggregate, Event, S
from roost_platform.commits import Commit
from roost_platform.repository.causes import Origin
from roost_platform.streams import Message, Stream

Key = tuple[str, ...]
CACHED_AGGREGATES = 1024
CACHED_BYTES = 128 * 2**20


@dataclass(frozen=True, slots=True)
class Head(Generic[S]):
    """An aggregate as of one commit."""

    state: S | None = None
    subject: str = ""
    sequence: int = 0
    base: int = 0
    depth: int = 0
    events: Sequence[Event] = ()
    traceparent: str = ""
    weight: int = 0

    @property
    def origin(self) -> Origin | None:
        """Its latest event."""
        return Origin(self.events[-1].session_id, self.events[-1].span_id, self.traceparent) if self.events else None


def head_at(aggregate: Aggregate[S], before: Head[S], message: Message, commit: Commit, state: S | None) -> Head[S]:
    base, depth = (commit.base, before.depth + 1) if commit.base else (message.sequence, 0)
    parent = message.headers.get("traceparent", "")
    weight = aggregate.weight(state) + len(message.data) if state else 0
    return Head(state, message.subject, message.sequence, base, depth, commit.events, parent, weight)


def advance(aggregate: Aggregate[S], head: Head[S], message: Message, commit: Commit) -> Head[S]:
    return head_at(aggregate, head, message, commit, commit.fold(aggregate, head.state))


async def catch_up(log: Stream, aggregate: Aggregate[S], known: Head[S] | None, last: Message) -> Head[S]:
    """The head at `last` or later, reading as little as it can. An empty one if the subject is purged meanwhile."""
    commit = Commit.model_validate_json(last.data)
    if known and commit.previous == known.sequence:
        return advance(aggregate, known, last, commit)
    if commit.stands_alone(aggregate):
        return advance(aggregate, Head(), last, commit)
    head = known if known and known.subject == last.subject and known.sequence >= commit.base > 0 else Head()
    after = head.sequence or max(commit.base - 1, 0)
    while head.sequence < last.sequence:
        if not (messages := await log.read_on(last.subject, after)):
            return Head()
        for message in messages:
            each = Commit.model_validate_json(message.data)
            if head is known and each.previous != head.sequence:  # A purge has taken what followed it.
                return await catch_up(log, aggregate, None, last)
            if not head.sequence and not each.stands_alone(aggregate):
                if not after:
                    raise RoostError(f"the log has lost the beginning of {last.subject}")
                after = 0  # Another release saved that state: start from the first event.
                break
            head, after = advance(aggregate, head, message, each), message.sequence
    return head


class Cache(Generic[S]):
    def __init__(self) -> None:
        self._heads: OrderedDict[Key, Head[S]] = OrderedDict()
        self._bytes = 0

    def get(self, key: Key) -> Head[S] | None:
        return self._heads.get(key)

    def forget(self, key: Key) -> None:
        self._bytes -= self._heads.pop(key).weight

    def remember(self, key: Key, head: Head[S]) -> Head[S]:
        """Unless it has a later one."""
        known = self._heads.pop(key, None)
        kept = self._heads[key] = known if known and known.sequence > head.sequence else head
        self._bytes += kept.weight - (known.weight if known else 0)
        while len(self._heads) > CACHED_AGGREGATES or (self._bytes > CACHED_BYTES and len(self._heads) > 1):
            self._bytes -= self._heads.popitem(last=False)[1].weight
        return head
