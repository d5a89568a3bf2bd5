"""Workflow runs. A row keeps only what a list shows, since it is written again at every step."""

from typing import Any

from roost_domain.events import Aggregate, Event, Record
from roost_domain.workflows import facts
from roost_domain.workflows.evolve import CLOSINGS, RUN
from roost_domain.workflows.resource import WorkflowSummary, summary
from roost_projector.views.view import NAME, View, micros

_KNOWN = {(each.__name__, each.version) for each in RUN.facts} - {("WorkflowStarted", facts.WorkflowStarted.version)}


class _Outline(WorkflowSummary, Record):
    pass


class _Outlines(Aggregate[_Outline]):
    def apply(self, run: _Outline | None, event: Event) -> _Outline:
        """The type of an event says all that a list needs of it, so its data is not read."""
        if run is None or (event.type, event.version) not in _KNOWN:
            started = RUN.apply(None, event)  # It refuses any event but a start.
            assert started is not None
            return _Outline(**summary(started).__dict__)
        changes: dict[str, object] = {"history_length": run.history_length + 1}
        if event.type in CLOSINGS:
            changes |= {"status": CLOSINGS[event.type], "closed_at": event.time, "stalled": False}
        elif event.type in ("WorkflowDecided", "WorkflowStalled"):
            changes["stalled"] = event.type == "WorkflowStalled"
        return run.model_copy(update=changes)


def _row(run: _Outline) -> dict[str, object]:
    return {
        "atespace": run.atespace,
        "workflow_id": run.workflow_id,
        "run_id": run.run_id,
        "workflow_type": run.workflow_type,
        "task_queue": run.task_queue,
        "status": run.status,
        "stalled": run.stalled,
        "started_micros": micros(run.started_at),
        "resource": run.model_dump_json(exclude_none=True),
    }


VIEWS: tuple[View[Any], ...] = (
    View(
        # No commit saves a state of this version.
        _Outlines(RUN.kind, _Outline, state_version=-1, facts=(), evolve=lambda run, fact, event: run),
        "workflows",
        columns={
            "atespace": NAME,
            "workflow_id": NAME,
            "run_id": NAME,
            "workflow_type": NAME,
            "task_queue": NAME,
            "status": NAME,
            "stalled": "boolean NOT NULL",
            "started_micros": "bigint NOT NULL",
            "resource": "jsonb NOT NULL",
        },
        indexes=("(started_micros, run_id)", "(atespace, started_micros, run_id)", "(atespace, workflow_id)"),
        row=_row,
    ),
)
