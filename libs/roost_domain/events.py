"""The shape of every event, and of the rules that turn commands into events."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from typing import Any, ClassVar, Generic, TypeVar

from pydantic import BaseModel, ConfigDict


class Record(BaseModel):
    """A stored value. Unknown keys are skipped, so that a release can add one while older replicas still run."""

    model_config = ConfigDict(frozen=True, defer_build=True, serialize_by_alias=True)

    def as_bytes(self) -> bytes:
        return self.__pydantic_serializer__.to_json(self)


class Fact(Record):
    """The `data` of an event. The class's name is the event's `type`, so it is a stored format."""

    version: ClassVar[int] = 1
    causes_the_rest: ClassVar[bool] = False
    """Of its commit. Otherwise each event of a commit causes the next."""
    comes_to_rest: ClassVar[bool] = False
    """Whoever loads the aggregate next is likely to be another process, and in a hurry. So the state is saved."""


class Event(Record):
    id: str
    type: str
    version: int
    time: datetime
    principal: str
    session_id: str
    span_id: str
    causality_id: str
    data: dict[str, Any]


S = TypeVar("S", bound=Record)

Command = Callable[[S | None, datetime], Sequence[Fact]]
"""Decides what happens, from the state and the time. Raises a RoostError to refuse."""


@dataclass(frozen=True)
class Aggregate(Generic[S]):
    """One kind of aggregate. Its state is None before the first event and after the last."""

    kind: str
    state: type[S]
    state_version: int
    """Raise it when `state` changes meaning: saved states are then passed over, and events replayed."""
    facts: Sequence[type[Fact]]
    evolve: Callable[[S | None, Fact, Event], S | None]
    incarnation: Callable[[Fact], str | None] = lambda fact: None
    """For a kind whose state outlasts its end: the id of the incarnation that this fact begins, if it begins one."""
    weight: Callable[[S], int] = lambda state: 0
    """For a kind whose state can be large: about how many bytes it takes."""
    is_settled: Callable[[S, datetime], bool] = lambda state, now: False
    """Whether the controller can pass over the commit that led to this state."""

    @cached_property
    def _facts(self) -> dict[tuple[str, int], type[Fact]]:
        return {(fact.__name__, fact.version): fact for fact in self.facts}

    def apply(self, state: S | None, event: Event) -> S | None:
        fact = self._facts.get((event.type, event.version))
        if fact is None:
            raise ValueError(f"event {event.type} v{event.version} comes from a newer Roost; upgrade this service")
        return self.evolve(state, fact.model_validate(event.data), event)
