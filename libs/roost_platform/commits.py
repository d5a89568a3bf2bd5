"""The log's stored format.

An aggregate is the subject `roost.log.<kind>.<key...>.<incarnation>`, where the incarnation is its first event's id.
A message is one commit. Every so often a commit also carries the state after it, and later commits point to that
one as their `base`, so that a load reads only the tail.
"""

from typing import Any, Literal, NamedTuple

from roost_domain.events import Aggregate, Event, Record, S
from roost_platform.bus import Bus
from roost_platform.streams import Stream

SETTLED = "Roost-Settled"
"""The header of a commit that leaves the controller nothing to do for now."""


class SavedState(Record):
    version: int
    value: dict[str, Any]


class Commit(Record):
    format: Literal[1] = 1
    events: list[Event]
    previous: int
    """The stream sequence of the aggregate's previous commit; 0 in its first."""
    base: int
    """Where a load starts; 0 for this commit itself."""
    state: SavedState | None = None

    @property
    def id(self) -> str:
        return self.events[0].id

    def stands_alone(self, aggregate: Aggregate[S]) -> bool:
        """Whether it gives the state without the commits before it."""
        return not self.previous or (self.state is not None and self.state.version == aggregate.state_version)

    def fold(self, aggregate: Aggregate[S], state: S | None) -> S | None:
        """From the state before it to the state after it."""
        if self.state and self.state.version == aggregate.state_version:
            return aggregate.state.model_validate(self.state.value)
        for event in self.events:
            state = aggregate.apply(state, event)
        return state


def kind_of(subject: str) -> str:
    return subject.split(".")[2]


class Place(NamedTuple):
    kind: str
    atespace: str
    """Empty for a token or a node, which have none, and for a contract, whose subject does not say."""
    name: str
    """The rest of the key. For some workflows, and for intents and modules, it is a hash."""


def place_of(subject: str) -> Place:
    kind, *key = subject.split(".")[2:]
    key = key[:-1]
    if kind in ("token", "node", "contract") or not key:
        return Place(kind, "", "/".join(key))
    return Place(kind, key[0], "/".join(key[1:]))


async def open_log(bus: Bus) -> Stream:
    # No limit on age or count: an emptied subject would let "expected 0" pass again.
    log = Stream(bus, "log")
    await log.ensure(discard="new")
    return log
