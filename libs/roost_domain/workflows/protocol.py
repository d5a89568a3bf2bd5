"""What an SDK worker and the workflows service say to each other. A WebSocket frame is a JSON list of messages.

Workers are upgraded apart from the services, so this is kept like a stored format: add to it, never change it.
"""

from collections.abc import Iterator
from datetime import datetime
from functools import cache
from typing import Annotated, Any, Literal, Self

from pydantic import AwareDatetime, Field, TypeAdapter

from roost_domain.events import Record
from roost_domain.workflows.agenda import lane
from roost_domain.workflows.facts import ActivityScheduled, Failure, RunRef, WorkflowStalled
from roost_domain.workflows.limits import Title
from roost_domain.workflows.state import Input, Run
from roost_domain.workflows.steps import Launch

PROTOCOL = 1
MAX_FRAME_BYTES = 16 * 2**20
MAX_CONCURRENCY = 10_000
PULSE_SECONDS = 0.5
_INLINE_BYTES = 3 * 2**20


class Attempt(Record):
    run: RunRef
    seq: int
    delivery: int

    @property
    def id(self) -> tuple[str, int, int]:
        return self.run.run_id, self.seq, self.delivery


class Hello(Record):
    op: Literal["hello"] = "hello"
    protocol: int = PROTOCOL
    identity: Title
    task_queue: Title
    workflows: list[Title] = Field(max_length=1000)
    activities: list[Title] = Field(max_length=1000)
    max_decisions: int = Field(ge=0, le=MAX_CONCURRENCY)
    max_activities: int = Field(ge=0, le=MAX_CONCURRENCY)
    carried: list[Attempt] = Field([], max_length=2 * MAX_CONCURRENCY)
    """What it went on with while it was not connected."""

    def lanes(self, atespace: str) -> frozenset[str]:
        kinds = ("workflow", self.workflows), ("activity", self.activities)
        return frozenset(lane(atespace, kind, self.task_queue, name) for kind, names in kinds for name in names)


class Order(Record):
    type: str
    data: dict[str, Any]


class Decision(Record):
    follows: int
    """How many decisions the history had. If it has more by now, this one is refused."""
    through: int | None
    """None if its only input is the result that it comes with."""
    time: AwareDatetime
    engine: int
    crowded: bool
    orders: list[Order]

    def activities(self, atespace: str) -> Iterator[tuple[int, str]]:
        """The `seq` and lane of each that it orders. The orders have not been checked yet."""
        for order in self.orders:
            if order.type == ActivityScheduled.__name__:
                get = order.data.get
                yield get("seq", 0), lane(atespace, "activity", str(get("task_queue")), str(get("name")))


class Ending(Record):
    """How an attempt ended."""

    seq: int
    delivery: int
    result: Any = None
    failure: Failure | None = None
    heartbeat_details: list[Any] | None = None
    given_back: bool = False
    """The worker is stopping, so another should have it."""


class Opening(Record):
    """An eager start. If the Receipt does not say `decided`, the client starts the run through the api."""

    launch: Launch
    request_id: Title


class Report(Record):
    """Answered by a Receipt. With no opening or ending it answers a DecisionTask, even if it has nothing to say."""

    op: Literal["report"] = "report"
    id: int
    run: RunRef
    opening: Opening | None = None
    ending: Ending | None = None
    decision: Decision | None = None
    stall: WorkflowStalled | None = None
    follows: int = 0
    """For a stall, as in a decision."""


class Heartbeat(Record):
    op: Literal["heartbeat"] = "heartbeat"
    attempt: Attempt
    details: list[Any]


class Answer(Record):
    op: Literal["answer"] = "answer"
    id: int
    result: Any = None
    error: str | None = None


class Note(Record):
    op: Literal["pulse", "drain", "bye"]
    """Still here; send no more work; whatever is left is for others."""


class Welcome(Record):
    op: Literal["welcome"] = "welcome"
    session: str
    lease_seconds: float


class DecisionTask(Record):
    op: Literal["decide"] = "decide"
    run: RunRef
    follows: int
    through: int
    inputs: list[Input] | None
    """None if they are too large to send; the history has them."""
    time: datetime
    crowded: bool

    @classmethod
    def of(cls, run: Run, now: datetime) -> Self:
        inputs = run.inbox if sum(each.size + 200 for each in run.inbox) <= _INLINE_BYTES else None
        return cls(run=run.ref, follows=run.decisions, through=run.length, inputs=inputs, time=now, crowded=run.crowded)


class ActivityTask(Record):
    op: Literal["attempt"] = "attempt"
    attempt: Attempt
    workflow_type: str
    order: ActivityScheduled
    number: int
    scheduled_at: datetime
    started_at: datetime
    heartbeat_details: list[Any]

    @classmethod
    def of(cls, run: Run, seq: int) -> Self:
        """For an activity that a worker has claimed."""
        activity = run.activities[seq]
        assert activity.started_at
        return cls(
            attempt=Attempt(run=run.ref, seq=seq, delivery=activity.delivery),
            workflow_type=run.launch.workflow_type,
            order=activity.order,
            number=activity.attempt,
            scheduled_at=activity.scheduled_at,
            started_at=activity.started_at,
            heartbeat_details=activity.heartbeat_details,
        )


class StopAttempt(Record):
    op: Literal["stop"] = "stop"
    attempt: Attempt


class QueryTask(Record):
    op: Literal["query"] = "query"
    id: int
    run: RunRef
    through: int
    name: str
    args: list[Any]


class Receipt(Record):
    op: Literal["receipt"] = "receipt"
    id: int
    time: datetime
    decided: bool = False
    crowded: bool = False
    started: list[int] = []
    """The decision's activities that this worker is to run."""


class Refusal(Record):
    """The last message of a connection."""

    op: Literal["refusal"] = "refusal"
    status: int
    code: str
    message: str


class Blocked(Record):
    """A pulse over HTTP, from a thread, while a worker's event loop does not turn."""

    run: RunRef | None = None
    follows: int = 0
    stall: WorkflowStalled | None = None


Upward = Hello | Report | Heartbeat | Answer | Note
Downward = Welcome | DecisionTask | ActivityTask | StopAttempt | QueryTask | Receipt | Note | Refusal


@cache
def upward() -> TypeAdapter[list[Upward]]:
    return TypeAdapter(list[Annotated[Upward, Field(discriminator="op")]])


@cache
def downward() -> TypeAdapter[list[Downward]]:
    return TypeAdapter(list[Annotated[Downward, Field(discriminator="op")]])


def frames(messages: list[bytes]) -> list[bytes]:
    """Encoded messages in as few frames as is safe. No message is over half a frame."""
    groups: list[list[bytes]] = []
    size = MAX_FRAME_BYTES
    for message in messages:
        if size > MAX_FRAME_BYTES // 4:
            groups.append([])
            size = 0
        groups[-1].append(message)
        size += len(message)
    return [b"[" + b",".join(group) + b"]" for group in groups]
