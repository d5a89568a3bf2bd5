"""How each event changes a task's state."""

from datetime import datetime
from typing import Any

from roost_domain.events import Aggregate, Event, Fact
from roost_domain.tasks import facts
from roost_domain.tasks.resource import PendingApproval
from roost_domain.tasks.state import TaskState
from roost_domain.tasks.status import conditions

_Changes = dict[str, Any]
_WHEN = "%Y-%m-%dT%H:%M:%SZ"
_NO_HOLDER: _Changes = {"holder": None, "stage": None, "local_snapshot": None}
_FRESH_START: _Changes = {"failure": None, "failed_starts": 0, "suspend_failure": None}


def _suspend(state: TaskState, suspend: bool, *, hold: bool = False) -> _Changes:
    return {"spec": state.spec.model_copy(update={"suspend": suspend}), "hold": hold, "queued": None}


def _loss(state: TaskState, cause: str, now: datetime) -> str:
    if state.snapshot:
        return (
            f"{cause}; memory and files went back from {now:{_WHEN}} to the snapshot of {state.snapshot.time:{_WHEN}}"
        )
    return f"{cause}; it had no snapshot, so its memory and files as of {now:{_WHEN}} are lost"


def _changes(state: TaskState, fact: Fact, now: datetime) -> _Changes:
    match fact:
        case facts.TaskConfigured(labels=labels, spec=spec):
            # Under new rules it may have to be awake, which only a worker can tell.
            dormant = state.dormant and (spec.idle == state.spec.idle or state.exit is not None)
            image = state.image if spec.image == state.spec.image else None
            configured = {"labels": labels, "spec": spec, "dormant": dormant, "image": image, "lacks": None}
            return configured | ({} if state.has_memory else _FRESH_START)
        case facts.TaskForked(snapshot=snapshot, exit=exit_):
            command = {"run": fact.run, "started_run": fact.started_run, "exit": exit_, "exited_at": exit_ and now}
            origin = {"forked_from": fact.parent, "snapshot": snapshot, "epoch": snapshot.epoch}
            return command | origin | {"dormant": exit_ is not None, "image": fact.image, "payer": fact.payer}
        case facts.ForkRequested() | facts.SnapshotRequested():
            return {"snapshot_requests": state.snapshot_requests + 1, "snapshot_failure": None}
        case facts.SnapshotFailed(request=request, message=message):
            return {"snapshot_answers": request, "snapshot_failure": message}
        case facts.AlarmRang():
            return {"wake_at": None, "alarm_rang": True}
        case facts.SuspendRequested(hold=hold):
            retrying = {} if state.gave_up else _FRESH_START
            return _suspend(state, True, hold=hold) | retrying | {"suspend_failure": None}
        case facts.ResumeRequested():
            return _suspend(state, False) | _FRESH_START | {"dormant": False, "setup_failure": None}
        case facts.RestartRequested(run=run, automatic=automatic):
            again = {"run": run, "exit": None, "exited_at": None, "dormant": False}
            return again if automatic else again | {"failed_runs": 0, "active_seconds": 0, "active_since": None}
        case facts.DeletionRequested():
            return {"terminating": True}
        case facts.TaskQueued(message=message):
            return {"queued": message}
        case facts.ActorClaimed(holder=holder, epoch=epoch):
            since = state.held_since if state.holder else epoch
            return {"holder": holder, "epoch": epoch, "held_since": since, "stage": "starting", "queued": None}
        case facts.ActorAdopted(holder=holder):
            return {"holder": holder}
        case facts.ActorStarted():
            return _FRESH_START | {"stage": "running", "dormant": False, "alarm_rang": False}
        case facts.ActorFrozen():
            return {"stage": "frozen"}
        case facts.ActorThawed():
            return {"stage": "running"}
        case facts.CommandStarted(run=run):
            return {"started_run": run, "progress": ""}
        case facts.CommandExited():
            failed_runs = state.failed_runs + 1 if fact.restart_at else 0
            return {"exit": fact, "exited_at": now, "failed_runs": failed_runs}
        case facts.ActorCheckpointed(snapshot_id=snapshot_id, dormant=dormant):
            asleep = {"stage": "asleep", "local_snapshot": snapshot_id, "suspend_failure": None}
            return asleep | {"dormant": dormant, "wake_at": fact.wake_at}
        case facts.SnapshotStored(snapshot=snapshot):
            supersedes = state.local_snapshot == snapshot.id or (state.is_live and snapshot.epoch == state.epoch)
            unstored = None if supersedes else state.local_snapshot
            answers = max(state.snapshot_answers, snapshot.request)
            return {"snapshot": snapshot, "local_snapshot": unstored, "snapshot_answers": answers}
        case facts.ActorReleased():
            return _NO_HOLDER
        case facts.SuspendFailed(message=message):
            return _suspend(state, False) | {"suspend_failure": message}
        case facts.ActorFailed():
            back = {"stage": "asleep"} if state.local_snapshot else _NO_HOLDER
            return back | {"failure": fact, "failed_starts": state.failed_starts + 1, "dormant": False}
        case facts.ActorLost(cause=cause):
            # An older snapshot may be in the midst of work, so it is woken, unless the command has finished since.
            is_over = state.exit is not None or state.setup_failure is not None
            lost = {"loss": _loss(state, cause, now), "dormant": is_over, "wake_at": None}
            if fact.keeps_local:
                lost["loss"] = f"{cause}; memory and files went back from {now:{_WHEN}} to when it last went to sleep"
            back = {"stage": "asleep"} if fact.keeps_local else _NO_HOLDER
            return back | lost | {"suspend_failure": None, "snapshot_failure": cause}
    return _agent_changes(state, fact, now)


def _agent_changes(state: TaskState, fact: Fact, now: datetime) -> _Changes:
    """What the task is made of, what it does at its wall, and its family."""
    match fact:
        case facts.ReferencesChecked(missing=missing):
            return {"lacks": missing, "queued": None}
        case facts.ImagePinned(image=image):
            return {"image": image}
        case facts.StartProgressed(message=message):
            return {"progress": message}
        case facts.SetupWarned(message=message):
            return {"setup_warnings": [*state.setup_warnings, message]}
        case facts.SetupFailed(message=message):
            return {"setup_failure": message, "progress": ""}
        case facts.EgressDenied():
            return {}
        case facts.UsageRecorded(total=total):
            return {"usage": total}
        case facts.ApprovalAwaited():
            return {"pending_approval": PendingApproval(id=fact.id, action=fact.action, requested_at=now)}
        case facts.WakeRequested(approval=approval):
            pending = state.pending_approval
            return {"alarm_rang": True, "pending_approval": None if pending and pending.id == approval else pending}
        case facts.ChildAdded(name=name):
            return {"children": [*state.children, name]}
        case facts.ChildRemoved(name=name):
            left = [each for each in state.children if each != name]
            return {"children": left, "alarm_rang": state.alarm_rang or not state.ended}
        case facts.TaskParented():
            return dict(fact)
        case facts.ParentTold():
            return {"parent_told": True}
    raise TypeError(f"{type(fact).__name__} cannot happen to a task that exists")


def _active_time(state: TaskState, now: datetime) -> _Changes:
    active = state.stage == "running" and state.started_run == state.run and state.exit is None
    active = active and bool(state.command)
    if active and state.active_since is None:
        return {"active_since": now}
    if not active and state.active_since is not None:
        seconds = state.active_seconds + (now - state.active_since).total_seconds()
        return {"active_since": None, "active_seconds": seconds}
    return {}


def evolve(state: TaskState | None, fact: Fact, event: Event) -> TaskState | None:
    if isinstance(fact, facts.TaskDeleted):
        return None
    if isinstance(fact, facts.TaskCreated):
        state = TaskState(
            id=event.id,
            name=fact.name,
            atespace=fact.atespace,
            session_id=event.session_id,
            created_at=event.time,
            changed_at=event.time,
            labels=fact.labels,
            spec=fact.spec,
        )
    elif state is None:
        raise TypeError(f"{type(fact).__name__} cannot happen to a task that does not exist")
    else:
        state = state.model_copy(update=_changes(state, fact, event.time))
    changed_at = state.changed_at if isinstance(fact, facts.TaskQueued) else event.time
    derived: _Changes = {"changed_at": changed_at, "conditions": conditions(state, event.time)}
    if not state.ended:
        derived["parent_told"] = False
    if state.holder is None:  # The store has all that there is.
        derived["snapshot_answers"] = state.snapshot_requests
    return state.model_copy(update=derived | _active_time(state, event.time))


_FACTS = [each for each in Fact.__subclasses__() if each.__module__ == facts.__name__]
TASK = Aggregate("task", TaskState, 1, _FACTS, evolve, is_settled=lambda state, now: not state.is_due(now))
