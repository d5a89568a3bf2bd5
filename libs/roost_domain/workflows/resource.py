"""A run as the API takes and shows it."""

from collections.abc import Callable
from datetime import datetime
from typing import Any, Literal

from pydantic import Field

from roost_domain.resources import Document, Text
from roost_domain.workflows.agenda import activity_lane, decision_lane
from roost_domain.workflows.commands import Address, Signal, Start
from roost_domain.workflows.errands import approval_id
from roost_domain.workflows.facts import Failure
from roost_domain.workflows.limits import RunId, Seconds, Title
from roost_domain.workflows.state import Run, Status
from roost_domain.workflows.steps import Launch, ReusePolicy, target_of

_REPEAT = "Sending the same one again changes nothing. Without it, every request counts."


class NamedCall(Document):
    name: Title
    args: list[Any] = []


class WorkflowSignal(NamedCall):
    request_id: Title | None = Field(None, description=_REPEAT)


class WorkflowStart(Document):
    workflow_id: Title
    workflow_type: Title
    task_queue: Title
    args: list[Any] = []
    execution_timeout_seconds: Seconds | None = Field(None, description="For all the runs that continue one another.")
    run_timeout_seconds: Seconds | None = None
    cron_schedule: Title | None = None
    id_reuse_policy: ReusePolicy = "allow"
    signal: NamedCall | None = Field(None, description="Goes to the open run, or to the one that this starts.")
    request_id: Title | None = Field(None, description=_REPEAT)

    def command(self, atespace: str, request_id: str) -> Start:
        launch = Launch(
            workflow_type=self.workflow_type,
            task_queue=self.task_queue,
            args=self.args,
            execution_timeout=self.execution_timeout_seconds,
            run_timeout=self.run_timeout_seconds,
            cron_schedule=self.cron_schedule,
        )
        address = Address(atespace, self.workflow_id)
        signal = Signal(address, self.signal.name, self.signal.args, request_id) if self.signal else None
        return Start(atespace, self.workflow_id, launch, request_id, self.id_reuse_policy, signal)


class WorkflowStop(Document):
    reason: Text = Field("", max_length=4096)


class QueryResult(Document):
    result: Any = None


class WorkflowFailure(Document):
    kind: str = Field(description="application, timeout, cancelled, terminated, activity, child or task.")
    type: str = ""
    message: str = ""
    details: list[Any] = []
    non_retryable: bool = False
    stack: str = ""
    cause: "WorkflowFailure | None" = None


class WorkflowOutcome(Document):
    workflow_id: str
    run_id: RunId
    status: Status
    result: Any = None
    failure: WorkflowFailure | None = None
    next_run_id: str | None = Field(None, description="The run that continues this one.")


class WorkflowProblem(Document):
    kind: Literal["error", "mismatch", "no_yield", "no_worker"]
    cause: str
    place: str = ""
    stack: str = ""


class PendingActivity(Document):
    seq: int
    name: str
    task_queue: str
    state: Literal["Scheduled", "Running", "Cancelling"]
    attempt: int
    place: str
    scheduled_at: datetime
    ready_at: datetime = Field(description="When this attempt could, or can, begin.")
    started_at: datetime | None = None
    last_failure: str | None = None


class PendingTimer(Document):
    seq: int
    fires_at: datetime


class PendingStep(Document):
    seq: int
    kind: str
    target: str = Field(description="A workflow's id, a task's name, the action to be approved, or an intent.")
    approval_id: str | None = None
    contract_id: str | None = None
    place: str
    requested_at: datetime


class WorkflowSummary(Document):
    atespace: str
    workflow_id: str
    run_id: str
    workflow_type: str
    task_queue: str
    status: Status
    stalled: bool = False
    session_id: str
    started_at: datetime
    closed_at: datetime | None = None
    history_length: int


class WorkflowDescription(WorkflowSummary):
    history_bytes: int
    parent_id: str | None = None
    previous_run_id: str | None = None
    next_run_id: str | None = None
    cron_schedule: str | None = None
    start_at: datetime | None = None
    deadline: datetime | None = None
    cancel_requested: bool = False
    failure: WorkflowFailure | None = None
    problems: list[WorkflowProblem] = Field([], description="What keeps the run from going on.")
    activities: list[PendingActivity] = []
    timers: list[PendingTimer] = []
    steps: list[PendingStep] = []


def _shown(failure: Failure | None) -> WorkflowFailure | None:
    return WorkflowFailure.model_validate(failure.model_dump()) if failure else None


def _next_run_id(run: Run) -> str | None:
    return run.successor.run_id if run.successor and run.successor.previous_run_id else None


def outcome(run: Run) -> WorkflowOutcome:
    return WorkflowOutcome(
        workflow_id=run.workflow_id,
        run_id=run.run_id,
        status=run.status,
        result=run.result,
        failure=_shown(run.failure),
        next_run_id=_next_run_id(run),
    )


def summary(run: Run) -> WorkflowSummary:
    return WorkflowSummary(
        atespace=run.atespace,
        workflow_id=run.workflow_id,
        run_id=run.run_id,
        workflow_type=run.launch.workflow_type,
        task_queue=run.launch.task_queue,
        status=run.status,
        stalled=run.stall is not None,
        session_id=run.session_id,
        started_at=run.started_at,
        closed_at=run.closed_at,
        history_length=run.length,
    )


def no_worker(kind: str, name: str, task_queue: str) -> str:
    return f"no worker has {kind} {name!r} on task queue {task_queue!r}; start a Worker that registers it there"


def _problems(run: Run, now: datetime, is_served: Callable[[str], bool]) -> list[WorkflowProblem]:
    problems = [WorkflowProblem(**dict(run.stall))] if run.stall else []
    if run.wants_decision(now) and not is_served(decision_lane(run)):
        cause = no_worker("workflow", run.launch.workflow_type, run.launch.task_queue)
        place = f"event {run.inbox[0].number} ({run.inbox[0].type})"
        problems.append(WorkflowProblem(kind="no_worker", cause=cause, place=place))
    unserved = {
        no_worker("activity", each.order.name, each.order.task_queue): each.order.place
        for each in run.activities.values()
        if not each.worker and not is_served(activity_lane(run, each))
    }
    return problems + [WorkflowProblem(kind="no_worker", cause=cause, place=place) for cause, place in unserved.items()]


def describe(run: Run, now: datetime, is_served: Callable[[str], bool]) -> WorkflowDescription:
    """`is_served` says whether a lane has a worker."""
    activities = [
        PendingActivity(
            seq=seq,
            name=each.order.name,
            task_queue=each.order.task_queue,
            state="Cancelling" if each.cancelling else "Running" if each.worker else "Scheduled",
            attempt=each.attempt,
            place=each.order.place,
            scheduled_at=each.scheduled_at,
            ready_at=each.ready_at,
            started_at=each.started_at,
            last_failure=f"{each.last_failure.type}: {each.last_failure.message}" if each.last_failure else None,
        )
        for seq, each in run.activities.items()
    ]
    steps = [
        PendingStep(
            seq=seq,
            kind=each.request.kind,
            target=target_of(each.request),
            approval_id=approval_id(each.id) if each.request.kind == "approval" and each.begun else None,
            contract_id=each.begun if each.request.kind == "propose_contract" else None,
            place=each.place,
            requested_at=each.requested_at,
        )
        for seq, each in run.steps.items()
    ]
    return WorkflowDescription(
        **dict(summary(run)),
        history_bytes=run.size,
        parent_id=run.parent.workflow_id if run.parent else None,
        previous_run_id=run.previous_run_id,
        next_run_id=_next_run_id(run),
        cron_schedule=run.launch.cron_schedule,
        start_at=run.start_at,
        deadline=run.deadline,
        cancel_requested=run.cancel_requested,
        failure=_shown(run.failure),
        problems=_problems(run, now, is_served),
        activities=activities,
        timers=[PendingTimer(seq=seq, fires_at=time) for seq, time in run.timers.items()],
        steps=steps,
    )
