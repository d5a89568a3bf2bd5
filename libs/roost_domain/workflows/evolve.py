"""How each event changes a run."""

from typing import Any, TypeVar, get_args

from pydantic_core import to_json

from roost_domain.events import Aggregate, Event, Fact
from roost_domain.workflows import facts
from roost_domain.workflows.facts import Failure
from roost_domain.workflows.state import Activity, Input, Run, Status, Step, later
from roost_domain.workflows.steps import Farewell, StartChild

V = TypeVar("V")
_Changes = dict[str, Any]
REMEMBERED_SIGNALS = 2000
CLOSINGS: dict[str, Status] = {f"Workflow{each}": each for each in get_args(Status) if each != "Running"}
"""The types of the events that close a run."""


def _without(items: dict[int, V], seq: int) -> dict[int, V]:
    rest = dict(items)
    rest.pop(seq, None)
    return rest


def _activity(run: Run, seq: int, **changes: object) -> _Changes:
    return {"activities": run.activities | {seq: run.activities[seq].model_copy(update=changes)}}


def farewell_to(step: Step, *, closing: bool) -> list[Farewell]:
    request = step.request
    if isinstance(request, StartChild):
        policy = request.on_parent_close if closing else "cancel"
        if policy == "terminate":
            return [Farewell(step_id=step.id, action="terminate_child", target=request.workflow_id)]
        if policy == "cancel":
            return [Farewell(step_id=step.id, action="cancel_child", target=request.workflow_id)]
    if request.kind == "approval":
        return [Farewell(step_id=step.id, action="withdraw_approval")]
    if request.kind == "run_task":
        return [Farewell(step_id=step.id, action="delete_task", target=request.name)]
    if request.kind == "propose_contract":
        return [Farewell(step_id=step.id, action="cancel_contract")]
    return []


def _cancel(run: Run, order: facts.CancelOrdered) -> _Changes:
    """What it names may have ended while the code was deciding."""
    seq = order.seq
    if seq in run.activities:
        return _activity(run, seq, cancelling=True) if order.wait else {"activities": _without(run.activities, seq)}
    if seq in run.steps:
        farewells = {"farewells": run.farewells + farewell_to(run.steps[seq], closing=False)}
        return farewells if order.wait else farewells | {"steps": _without(run.steps, seq)}
    return {"timers": _without(run.timers, seq)}


def _failure(run: Run, fact: Fact, event: Event) -> Failure | None:
    match fact:
        case facts.WorkflowFailed(failure=failure):
            return failure
        case facts.WorkflowCancelled():
            return Failure(kind="cancelled", message="it was cancelled")
        case facts.WorkflowTerminated(reason=reason):
            return Failure(kind="terminated", message=f"{event.principal} terminated it: {reason or 'no reason'}")
        case facts.WorkflowTimedOut():
            which = "Execution" if run.deadline == run.expires_at else "Run"
            return Failure(kind="timeout", type=which, message=f"its {which.lower()} timeout passed")
    return None


def _close(run: Run, fact: Fact, event: Event, size: int) -> _Changes:
    farewells = [each for step in run.steps.values() for each in farewell_to(step, closing=True)]
    return {
        "status": CLOSINGS[event.type],
        "closed_at": event.time,
        "result": getattr(fact, "result", None),
        "failure": _failure(run, fact, event),
        "successor": getattr(fact, "successor", None),
        "fixed_size": run.fixed_size + size,
        "farewells": run.farewells + farewells,
        "inbox": [],
        "activities": {},
        "timers": {},
        "steps": {},
        "stall": None,
    }


def _changes(run: Run, fact: Fact, event: Event, size: int) -> _Changes:
    now = event.time
    match fact:
        case facts.WorkflowDecided(through=through):
            inbox = [each for each in run.inbox if each.number > through]
            decided = {"decisions": run.decisions + 1, "through": through, "worker": fact.worker, "inbox": inbox}
            return decided | {"stall": None, "postponed_at": None}
        case facts.ActivityScheduled(seq=seq, worker=worker):
            activity = Activity(
                order=fact,
                span_id=event.span_id,
                size=size,
                scheduled_at=now,
                ready_at=now,
                worker=worker,
                started_at=now if worker else None,
                delivery=1 if worker else 0,
                heartbeat_details=[],
            )
            return {"activities": run.activities | {seq: activity}, "last_seq": seq}
        case facts.ActivityCompleted(seq=seq) | facts.ActivityFailed(seq=seq):
            return {"activities": _without(run.activities, seq)}
        case facts.ActivityStarted(seq=seq, worker=worker):
            return _activity(run, seq, worker=worker, started_at=now, delivery=run.activities[seq].delivery + 1)
        case facts.ActivityAdopted(seq=seq, worker=worker):
            return _activity(run, seq, worker=worker)
        case facts.ActivityRetrying(seq=seq, failure=failure, heartbeat_details=details):
            was = run.activities[seq]
            lost = {"losses": was.losses + (not fact.given_back)}
            counted = {"attempt": was.attempt + 1, "last_failure": failure} if failure else lost
            kept = {"heartbeat_details": was.heartbeat_details if details is None else details}
            weight = max(was.size, size + len(to_json(was.order.args)))
            return _activity(
                run, seq, worker=None, started_at=None, ready_at=fact.ready_at, size=weight, **counted, **kept
            )
        case facts.TimerStarted(seq=seq, seconds=seconds):
            return {"timers": run.timers | {seq: later(now, seconds)}, "last_seq": seq}
        case facts.TimerFired(seq=seq):
            return {"timers": _without(run.timers, seq)}
        case facts.StepRequested(seq=seq, request=request, place=place):
            step = Step(
                id=f"{run.run_id}-{seq}",
                request=request,
                place=place,
                span_id=event.span_id,
                size=size,
                requested_at=now,
            )
            return {"steps": run.steps | {seq: step}, "last_seq": seq}
        case facts.StepBegun(seq=seq, value=value):
            return {"steps": run.steps | {seq: run.steps[seq].model_copy(update={"begun": value})}}
        case facts.StepCompleted(seq=seq) | facts.StepFailed(seq=seq):
            return {"steps": _without(run.steps, seq)}
        case facts.CancelOrdered():
            return _cancel(run, fact)
        case facts.SignalReceived(request_id=request_id):
            recent = run.recent_signals | {request_id: int(now.timestamp())}
            if len(recent) > REMEMBERED_SIGNALS:
                del recent[next(iter(recent))]
            return {"recent_signals": recent}
        case facts.CancelRequested():
            return {"cancel_requested": True}
        case facts.WorkflowStalled():
            return {"stall": fact}
        case facts.ClosePostponed():
            return {"postponed_at": now}
        case facts.FarewellsDone(farewells=farewells):
            done = set(farewells)
            return {"farewells": [each for each in run.farewells if each not in done]}
    return {}


def _evolve(run: Run | None, fact: Fact, event: Event) -> Run:
    size = len(to_json(event.data))
    changes: _Changes = {}
    if isinstance(fact, facts.WorkflowStarted):
        run = Run(session_id=event.session_id, started_at=event.time, fixed_size=size, **fact.__dict__)
    elif run is None:
        raise TypeError(f"{event.type} cannot happen to a run that has not started")
    else:
        changes = (_close if event.type in CLOSINGS else _changes)(run, fact, event, size)
    if event.type in facts.INPUTS:
        entry = Input(number=run.length + 1, type=event.type, time=event.time, data=event.data, size=size)
        changes["inbox"] = [*run.inbox, entry]
    return run.model_copy(update=changes | {"length": run.length + 1, "size": run.size + size})


RUN = Aggregate(
    "workflow",
    Run,
    1,
    [*facts.INPUTS.values(), *facts.ORDERS.values(), *facts.BOOKKEEPING.values()],
    _evolve,
    incarnation=lambda fact: fact.run_id if isinstance(fact, facts.WorkflowStarted) else None,
    weight=lambda run: run.weight,
)
"""Keyed by `run_key`. Each run of an id is an incarnation, named by its run id."""
