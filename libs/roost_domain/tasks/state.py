"""A task's state, and what follows from it.

An actor has at most one holder. Each claim raises the epoch, and only the holder of the current epoch reports.

    no holder --claimed--> starting --started--> running --checkpointed--> asleep --released--> no holder
                                            |   ^
                                            frozen
"""

from datetime import datetime, timedelta
from typing import Literal

from roost_domain.events import Record
from roost_domain.resources import DEFAULT_ATESPACE
from roost_domain.tasks.facts import ActorFailed, CommandExited, Holder, Image, Missing, SnapshotRef, TaskRef, Usage
from roost_domain.tasks.resource import Condition, PendingApproval
from roost_domain.tasks.spec import TaskSpec
from roost_domain.units import parse_seconds

Stage = Literal["starting", "running", "frozen", "asleep"]


class TaskState(Record):
    id: str
    name: str
    atespace: str
    session_id: str
    created_at: datetime
    changed_at: datetime
    """Leaves out being queued, so that it orders the tasks that wait for a slot."""
    labels: dict[str, str]
    spec: TaskSpec
    hold: bool = False
    terminating: bool = False

    epoch: int = 0
    holder: Holder | None = None
    held_since: int = 0
    """The epoch since which the same worker has been the holder."""
    stage: Stage | None = None
    dormant: bool = False
    """It went to sleep by itself, and needs no slot until something calls it."""
    local_snapshot: str | None = None
    """A snapshot that only the holder has."""
    snapshot: SnapshotRef | None = None
    wake_at: datetime | None = None
    alarm_rang: bool = False

    forked_from: str | None = None
    snapshot_requests: int = 0
    snapshot_answers: int = 0
    snapshot_failure: str | None = None

    run: int = 1
    """Counts the times that the command was asked to run."""
    started_run: int = 0
    exit: CommandExited | None = None
    exited_at: datetime | None = None
    failed_runs: int = 0
    active_seconds: float = 0
    active_since: datetime | None = None

    lacks: Missing | None = None
    image: Image | None = None
    progress: str = ""
    setup_warnings: list[str] = []
    setup_failure: str | None = None

    usage: Usage | None = None
    pending_approval: PendingApproval | None = None
    payer: TaskRef | None = None
    """The task whose budget it draws on, if not its own."""
    parent: TaskRef | None = None
    root: TaskRef | None = None
    depth: int = 0
    parent_told: bool = False
    children: list[str] = []
    """For a root, every task of its tree."""

    queued: str | None = None
    failure: ActorFailed | None = None
    failed_starts: int = 0
    suspend_failure: str | None = None
    loss: str | None = None
    conditions: list[Condition] = []

    @property
    def key(self) -> tuple[str, str]:
        return self.atespace, self.name

    @property
    def actor(self) -> str:
        return f"{self.atespace}/{self.name}"

    @property
    def cli_name(self) -> str:
        """How to name this task to `ax`."""
        return self.name if self.atespace == DEFAULT_ATESPACE else f"{self.name} -a {self.atespace}"

    @property
    def has_slot(self) -> bool:
        return self.stage in ("starting", "running", "frozen")

    @property
    def is_live(self) -> bool:
        return self.stage in ("running", "frozen")

    @property
    def has_memory(self) -> bool:
        return self.holder is not None or self.snapshot is not None

    @property
    def suspended(self) -> bool:
        return bool(self.spec.suspend) and self.holder is None

    @property
    def finished(self) -> bool:
        """The command has exited and will not run again by itself."""
        return self.exit is not None and self.exit.restart_at is None

    @property
    def gave_up(self) -> bool:
        return self.failure is not None and self.failure.retry_at is None

    def backing_off(self, now: datetime) -> bool:
        """A start has failed, and it is too soon for the next."""
        return self.failure is not None and self.failure.retry_at is not None and self.failure.retry_at > now

    @property
    def missing(self) -> str | None:
        """What holds the task back. One that has started is not held back: it only loses the use of what is gone."""
        return self.lacks.message if self.lacks and not self.started_run else None

    @property
    def command(self) -> list[str]:
        return self.spec.command or (self.image.command if self.image else [])

    @property
    def ended(self) -> bool:
        """Nothing more will come of it without a person."""
        return self.finished or self.gave_up or self.setup_failure is not None

    @property
    def wants_slot(self) -> bool:
        """It should get a sandbox without anyone calling it."""
        held_back = self.terminating or self.spec.suspend or self.gave_up or self.missing
        return not (held_back or self.has_slot or (self.dormant and not self.alarm_rang))

    @property
    def alarm(self) -> datetime | None:
        """When it is to be woken. In a sandbox, its holder keeps the time."""
        return self.wake_at if self.dormant and not (self.has_slot or self.spec.suspend) else None

    @property
    def expires_at(self) -> datetime | None:
        if not (self.finished and self.exited_at and self.spec.ttl_after_finished):
            return None
        return self.exited_at + timedelta(seconds=parse_seconds(self.spec.ttl_after_finished))

    @property
    def deadline(self) -> datetime | None:
        """When `activeDeadline` runs out, if the command goes on running."""
        if not (self.spec.active_deadline and self.active_since):
            return None
        return self.active_since + timedelta(seconds=parse_seconds(self.spec.active_deadline) - self.active_seconds)

    @property
    def due_at(self) -> datetime | None:
        """When the controller next has something to do."""
        if self.terminating:
            return None if self.holder else self.changed_at
        times = [self.expires_at, self.alarm]
        if (self.missing and not self.holder) or (self.parent and self.ended and not self.parent_told):
            times.append(self.changed_at)
        if self.exit and not self.spec.suspend:
            times.append(self.exit.restart_at)
        if self.wants_slot:
            times.append(self.failure.retry_at if self.failure else self.changed_at)
        return min((time for time in times if time is not None), default=None)

    def is_due(self, now: datetime) -> bool:
        return (due_at := self.due_at) is not None and due_at <= now
