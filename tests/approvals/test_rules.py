"""The pure parts."""

import json
from datetime import UTC, datetime, timedelta
from pathlib import Path
from urllib.parse import urlencode

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import ValidationError

from roost_controller.approvals.webhook import WebhookSettings, signature, signing_key
from roost_domain.approvals import APPROVAL, AskerRef
from roost_domain.approvals.commands import Ask, Decide, Question, Withdraw, expire, finish_waking
from roost_domain.approvals.resource import render_approval
from roost_domain.errors import RoostError
from roost_domain.events import Event
from roost_domain.tasks.facts import TaskRef
from roost_worker.guests.notes import Notes
from roost_worker.metadata import questions
from roost_worker.metadata.questions import MAX_PER_HOUR, Allowance, TooManyApprovalsError, parse_question

SAMPLES = Path(__file__).with_name("samples")
START = datetime(2030, 1, 1, tzinfo=UTC)
KEY = ("default", "ask-1")
ASKER = AskerRef(kind="Task", name="a", id="1")
TASKS = [TaskRef(name="a", id="1"), TaskRef(name="b", id="2")]
seeded = settings(derandomize=True, deadline=None, max_examples=200)


def execute(state, command, now):
    for fact in command(state, now):
        ids = dict.fromkeys(("id", "session_id", "span_id", "causality_id"), "0")
        principal, data = getattr(command, "by", "roost:controller"), fact.model_dump(mode="json")
        event = Event(type=type(fact).__name__, version=1, time=now, principal=principal, data=data, **ids)
        state = APPROVAL.apply(state, event)
    return state


commands = st.one_of(
    st.builds(Ask, st.just(KEY), st.just(ASKER), st.just(Question("other", 99)), st.sampled_from(TASKS)),
    st.builds(Decide, st.just(KEY), st.sampled_from(["x", "y", "z"]), st.booleans()),
    st.builds(Withdraw, st.just("gone"), st.lists(st.sampled_from(TASKS))),
    st.sampled_from([expire, finish_waking]),
)


@seeded
@given(st.lists(st.tuples(commands, st.integers(0, 4)), max_size=12), st.sampled_from(["deny", "approve"]))
def test_an_approval_is_decided_once_and_is_a_yes_only_by_a_decider_in_time_or_by_default(steps, default):
    now, question = START, Question("push", 10, deciders=["x", "y"], default=default)
    state = execute(None, Ask(KEY, ASKER, question, TASKS[0]), now)
    for command, seconds in steps:
        now, before = now + timedelta(seconds=seconds), state
        try:
            state = execute(state, command, now)
        except RoostError:
            assert command.by == "z" or not before.pending or now >= before.deadline
            continue
        assert execute(state, command, now) == state
        assert (state.action, state.deadline) == ("push", START + timedelta(seconds=10))
        assert (state.due_at is None) == (not state.pending and not state.waiters)
        assert command is finish_waking or set(before.waiters) <= set(state.waiters)
        if not before.pending:
            assert render_approval(state) == render_approval(before)
            assert set(state.waiters) <= set(before.waiters)
        elif state.phase == "Expired":
            assert (now >= state.deadline, state.approved) == (True, default == "approve")
        elif state.phase == "Withdrawn":
            assert (set(state.waiters) <= set(command.gone), state.approved) == (True, False)
        elif not state.pending:
            assert (state.decided_by in ("x", "y"), now < state.deadline) == (True, True)
            assert state.approved == command.approved


words = st.text(st.characters(codec="utf-8", exclude_characters="\0"), max_size=40)


@seeded
@given(words.filter(str.strip), words)
def test_a_form_and_json_ask_the_same(action, details):
    fields = {"action": action, "details": details, "timeout": "1h30m", "deciders": "a, b"}
    bodies = (urlencode(fields), json.dumps(fields), "\ufeff" + json.dumps(fields | {"deciders": ["a", "b"]}) + "\r\n")
    for body in bodies:
        assert parse_question(body.encode()) == Question(action, 5400, {"text": details}, ["a", "b"])


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (b"", "action: Field required"),
        (b"action=+", "the action is empty"),
        (b"action=make && make install", "--data-urlencode"),
        (b"action=a&action=b", "given twice"),
        (b"action=a&default=approve", "default"),
        (b"action=a%00", "NUL"),
        (b"action=%ff", "utf-8"),
        (b"action=a&timeout=soon", "not a duration"),
        (b"action=a&timeout=0", "over zero"),
        (b"action=a&deciders=A.B", "not a valid name"),
        (b"action=" + b"a" * 1025, "over 1024 characters"),
        (b"action=a&details=" + b"a" * 66_000, "over 64 KiB"),
        (b'{"action": "a"', "Invalid JSON"),
        (b'{"action": "\\ud800"}', "Invalid JSON"),
        (b'{"action": "a", "details": {"\\u0000": 1}}', "NUL"),
        (b'{"action": "a", "details": {"n": NaN}}', "cannot be stored"),
        (b'{"action": "a", "details": {"n": ' + b"[" * 20 + b"]" * 20 + b"}}", "nested"),
        (b'{"action": "a", "details": ' + b"[" * 100_000, "recursion"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_question_is_refused_with_its_cause(body, cause):
    with pytest.raises(RoostError, match=cause) as refusal:
        parse_question(body)
    assert refusal.value.status in (400, 413)


def test_a_task_s_hourly_allowance_outlasts_a_sleep_and_is_not_its_fork_s(tmp_path, monkeypatch):
    noted = json.loads((SAMPLES / "notes-1.json").read_text())
    began = noted["approvals"]["since"]
    assert noted["approvals"]["count"] == MAX_PER_HOUR - 1
    monkeypatch.setattr(questions.time, "time", lambda: began + 60)
    Allowance(Notes(tmp_path, noted), "parent").admit("last", is_new=True)

    woken = Allowance(Notes.left_in(tmp_path), "parent")
    assert woken.open == ["ask-1", "last"]
    assert Allowance(Notes.left_in(tmp_path), "fork").open == []
    woken.admit("asked-before", is_new=False)
    with pytest.raises(TooManyApprovalsError, match="wait 3540 s"):
        woken.admit("next", is_new=True)
    monkeypatch.setattr(questions.time, "time", lambda: began + 3600)
    woken.admit("next", is_new=True)
    assert "next" in woken.open


def test_the_signature_matches_the_standard_webhooks_test_vector():
    key = signing_key("whsec_MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw")
    signed = signature(key, "msg_p5jXN8AQM9LWM0D4loKWxJek", 1614265330, b'{"test": 2432232314}')
    assert signed == "v1,g0hM9SsE+OTPJTGt/tmIKtSyZlE3uFJELVlNIOLJ1OE="


@pytest.mark.parametrize(
    ("url", "secret", "cause"),
    [("http://hook.test/", None, "base64"), ("http://hook.test/", "hush", "base64"), ("hush", "A" * 32, "https://")],
)
def test_a_webhook_is_never_set_up_unsigned_or_with_a_bad_url(url, secret, cause):
    with pytest.raises(ValidationError, match=cause) as refusal:
        WebhookSettings(nats_url="unused", key="k" * 32, approval_webhook_url=url, approval_webhook_secret=secret)
    assert "hush" not in str(refusal.value)


def test_frozen_events_give_the_same_approval():
    events = [Event.model_validate_json(line) for line in (SAMPLES / "events-1.jsonl").read_text().splitlines()]
    assert {(each.type, each.version) for each in events} == {(fact.__name__, fact.version) for fact in APPROVAL.facts}
    state = None
    for event in events:
        state = APPROVAL.apply(state, event)
    assert state == APPROVAL.state.model_validate_json((SAMPLES / "state-1.json").read_text())
    assert (state.approved, state.decided_by, state.tokens, state.due_at) == (True, "release", 500, None)
