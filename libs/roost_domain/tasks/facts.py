"""Everything that can happen to a task. These names and fields are stored: add to them, never change them."""

from datetime import datetime

from roost_domain.events import Fact, Record
from roost_domain.tasks.spec import TaskSpec


class Holder(Record):
    """The worker process that an actor belongs to."""

    name: str
    session: str
    address: str
    ip: str


class SnapshotRef(Record):
    """A snapshot that the store holds."""

    id: str
    manifest: str
    epoch: int
    time: datetime
    size: int
    worker: str
    cpu: str
    request: int = 0
    """How many forks had been asked for when it was taken."""


class TaskRef(Record):
    """Another task in the same atespace."""

    name: str
    id: str


class Missing(Record):
    """Something that a task names, and that does not exist."""

    kind: str
    name: str
    key: str | None = None

    @property
    def message(self) -> str:
        if self.key:
            return f"{self.kind} {self.name!r} has no key {self.key!r}; add it, or correct the reference"
        return f"{self.kind} {self.name!r} does not exist; apply it, or correct the reference"


class Image(Record):
    """The image that `spec.image` stood for when it was first looked up, and how that image asks to be run."""

    digest: str
    command: list[str] = []
    env: dict[str, str] = {}
    user: str = ""
    workdir: str = ""


class Usage(Record):
    prompt_tokens: int = 0
    """Cached ones included."""
    completion_tokens: int = 0
    cached_tokens: int = 0
    requests: int = 0

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(**{name: value + getattr(other, name) for name, value in self})


# What users ask for.


class TaskCreated(Fact):
    name: str
    atespace: str
    labels: dict[str, str]
    spec: TaskSpec


class TaskConfigured(Fact):
    labels: dict[str, str]
    spec: TaskSpec


class SuspendRequested(Fact):
    hold: bool


class ResumeRequested(Fact):
    pass


class RestartRequested(Fact):
    run: int
    automatic: bool


class ForkRequested(Fact):
    name: str


class SnapshotRequested(Fact):
    """For a backup."""


class DeletionRequested(Fact):
    pass


# What the controller finds.


class TaskQueued(Fact):
    message: str


class AlarmRang(Fact):
    pass


class TaskDeleted(Fact):
    pass


# What the holder reports.


class ActorClaimed(Fact):
    holder: Holder
    epoch: int


class ActorAdopted(Fact):
    """The holder has restarted, and found what its earlier process left."""

    holder: Holder


class ActorStarted(Fact):
    """The sandbox runs and takes requests."""


class ActorFrozen(Fact):
    pass


class ActorThawed(Fact):
    pass


class CommandStarted(Fact):
    run: int


class CommandExited(Fact):
    run: int
    code: int
    reason: str
    message: str
    restart_at: datetime | None


class ActorCheckpointed(Fact):
    """The sandbox is gone, and a snapshot of it lies on the holder's disk."""

    snapshot_id: str
    dormant: bool
    reason: str = ""
    wake_at: datetime | None = None


class SnapshotStored(Fact):
    snapshot: SnapshotRef


class SnapshotFailed(Fact):
    """The snapshot for a fork."""

    request: int
    message: str


class ActorReleased(Fact):
    """The holder has let go, and nothing was lost."""

    comes_to_rest = True


class SuspendFailed(Fact):
    message: str


class ActorFailed(Fact):
    """The sandbox could not be started. With no `retry_at`, it waits for a person."""

    reason: str
    message: str
    retry_at: datetime | None


class ActorLost(Fact):
    """The sandbox, or its only snapshot, is gone. The task falls back to what the store holds."""

    cause: str
    keeps_local: bool = False
    """It falls back only to the snapshot that its holder is still storing."""


class TaskForked(Fact):
    """Follows TaskCreated: the task goes on from another's snapshot."""

    parent: str
    parent_id: str
    snapshot: SnapshotRef
    run: int
    started_run: int
    exit: CommandExited | None
    image: Image | None = None
    payer: TaskRef | None = None


# What a task is made of.


class ReferencesChecked(Fact):
    missing: Missing | None


class ImagePinned(Fact):
    image: Image


class StartProgressed(Fact):
    """How far the pull of its image, or the set-up of its workspaces, has come."""

    message: str


class SetupWarned(Fact):
    message: str


class SetupFailed(Fact):
    message: str


# What a task does at its wall.


class EgressDenied(Fact):
    host: str
    port: int | None
    """None for a DNS query."""
    reason: str
    skipped: int = 0
    """Denials since the last such event that got none of their own."""


class UsageRecorded(Fact):
    total: Usage
    """All that the task has used so far."""


class ApprovalAwaited(Fact):
    id: str
    action: str


class WakeRequested(Fact):
    """Something that the task may be waiting for has happened."""

    approval: str | None = None
    child: str | None = None


# Task trees.


class ChildAdded(Fact):
    name: str


class ChildRemoved(Fact):
    name: str


class TaskParented(Fact):
    """Follows TaskCreated."""

    parent: TaskRef
    root: TaskRef
    depth: int
    payer: TaskRef


class ParentTold(Fact):
    """The parent knows that this task has ended."""
