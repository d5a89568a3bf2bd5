"""What a trace says of one event."""

import random
from datetime import UTC, datetime
from importlib import import_module

import pytest

from roost_domain.events import Event, Fact
from roost_domain.tasks import facts as task
from roost_domain.traces import captions
from roost_domain.workflows import facts as run
from roost_domain.workflows.steps import CallTask, ForkTask

BOOM = run.Failure(kind="activity", cause=run.Failure(kind="application", type="ValueError", message="no\n  luck"))


def event(type, data, principal="ops"):
    ids = {"id": "1", "session_id": "s", "span_id": "1", "causality_id": ""}
    return Event(type=type, version=1, time=datetime.now(UTC), principal=principal, data=data, **ids)


def exited(code, message=""):
    return task.CommandExited(run=1, code=code, reason="", message=message, restart_at=None)


@pytest.mark.parametrize(
    ("fact", "summary", "failed"),
    [
        (exited(0), "exit code 0", False),
        (exited(1, "the command exited with code 1"), "exit code 1", True),
        (exited(137, "out of memory"), "exit code 137: out of memory", True),
        (task.EgressDenied(host="a.test", port=443, reason="not listed"), "a.test:443: not listed", True),
        (task.ActorLost(cause="x" * 10_000), "x" * 197 + "...", True),
        (task.ReferencesChecked(missing=task.Missing(kind="Model", name="m")), "Model m is missing", True),
        (task.ReferencesChecked(missing=None), "", False),
        (run.SignalReceived(name="{__class__}", args=["private"], request_id="r"), "{__class__}", False),
        (run.ActivityFailed(seq=3, failure=BOOM), "#3 ValueError: no luck", True),
        (run.ActivityRetrying(seq=3, failure=None, ready_at=datetime.now(UTC)), "#3 its worker was lost", True),
        (run.StepRequested(seq=1, request=ForkTask(name="a", copy_name="b")), "#1 fork_task a as b", False),
        (
            run.StepRequested(seq=2, request=CallTask(name="a", method="GET", path="/x?key=private", seconds=1)),
            "#2 call_task a GET /x",
            False,
        ),
        (run.StepCompleted(seq=2, result={"status": 404, "headers": {}}), "#2 HTTP 404", False),
    ],
    ids=lambda each: type(each).__name__ if isinstance(each, Fact) else "",
)
def test_a_summary_is_one_short_line_and_failures_are_marked(fact, summary, failed):
    shown = captions.outline(event(type(fact).__name__, fact.model_dump(mode="json")))
    assert (shown.summary, shown.failed) == (summary, failed)


def test_every_type_that_has_a_caption_exists():
    for service in ("roost_contracts.service", "roost_projector.service"):  # Between them, they know every fact.
        import_module(service)

    def names(kind):
        return {kind.__name__}.union(*map(names, kind.__subclasses__()))

    assert {*captions._SUMMARIES, *captions._FAILURES, *captions._FAILS_IF} - names(Fact) == {"MessageSent"}


def test_data_of_any_shape_cannot_stop_the_projector():
    keys = ["input", "type", "output", "state", "answers", "failure", "cause", "request", "seq", "result", "limit"]
    keys += ["missing", "grant", "holder", "silent"]

    def anything(chance, depth):
        if depth and chance.random() < 0.6:
            return {key: anything(chance, depth - 1) for key in chance.sample(keys, 8)}
        return chance.choice([None, 1e308, 10**400, "propose", [[]], [{}], True, {}])

    for seed in range(40):
        data = dict.fromkeys([*keys, "seconds", "failure_rate", "samples", "intent"], anything(random.Random(seed), 2))
        for type in [*captions._SUMMARIES, *captions._FAILS_IF, "Unknown"]:
            assert len(captions.outline(event(type, data)).summary) <= captions.MAX_SUMMARY


def test_the_audit_has_what_tokens_asked_for_and_not_what_followed():
    asked = ["TaskCreated", "SignalReceived", "ApprovalDecided", "ContractProposed", "TokenRevoked"]
    assert all(captions.is_audited(event(type, {})) for type in asked)
    assert not any(captions.is_audited(event(type, {}, "workflow:default/w")) for type in asked)
    assert not any(captions.is_audited(event(type, {})) for type in ("WorkflowDecided", "ActorClaimed"))
