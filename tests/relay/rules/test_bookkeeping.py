"""Rules that a node keeps in memory, and that no quick story reaches."""

import json
from types import SimpleNamespace

import pytest

from roost_contracts.members.roster import Roster
from roost_contracts.traffic import announcer, completion
from roost_domain.errors import UnavailableError
from roost_domain.relay import envelope
from roost_domain.relay.envelope import DropError
from roost_domain.relay.identity import Signed
from roost_domain.relay.members import Member
from tests.relay.rules.table import Table


def member(name, key, **fields):
    certificate = Signed(document={}, signature="")
    return Member(atespace="lab", name=name, node="hub", owner="o", fingerprint=key, certificate=certificate, **fields)


def test_a_key_that_a_member_gave_up_stays_its_next_holders_until_it_is_revoked():
    def holder(*later):
        known = [member("old", "k", status="left"), member("new", "k"), *later]
        roster = Roster(None, None, None, known)
        return roster.holder_of(SimpleNamespace(fingerprint="k", member="lab/new")).name

    assert holder(member("old", "another")) == "new"
    with pytest.raises(DropError, match="revoked"):
        holder(member("old", "k", status="revoked", revoked_keys=["k"]))


def test_a_completion_waits_for_as_long_as_a_backlog_shrinks(monkeypatch):
    clock = SimpleNamespace(now=0)
    monkeypatch.setattr(completion, "time", SimpleNamespace(monotonic=lambda: clock.now))
    live = SimpleNamespace(contract=Table().agree().contract, completing=None)
    for left in (4, 3, 2, 1):
        with pytest.raises(UnavailableError):
            completion.hold_back(live, "vision", left, live.contract)
        clock.now += completion.COMPLETE_SECONDS
    completion.hold_back(live, "vision", 1, live.contract)
    assert live.completing is None


def test_a_completion_does_not_trust_a_backlog_that_was_counted_during_a_pause():
    live = SimpleNamespace(contract=Table().agree().contract, completing=None)
    paused = live.contract.standing.model_copy(update={"answers": {}})
    with pytest.raises(UnavailableError):
        completion.hold_back(live, "vision", 0, live.contract.model_copy(update={"standing": paused}))
    completion.hold_back(live, "vision", 0, live.contract)


async def test_messages_are_announced_in_order_each_once_and_at_once_when_a_batch_is_full(monkeypatch):
    monkeypatch.setattr(announcer, "MAX_UNTOLD", 3)
    table, heard, later = Table().agree(), [], []

    async def announce(subject, data):
        heard.append(json.loads(data)["span_id"])

    telling = announcer.Announcer(SimpleNamespace(announce=announce), SimpleNamespace(spawn=later.append))
    messages = [envelope.parse(table.hands["planner"].data(table.view, "actuator", {})) for _ in range(4)]
    for message in messages:
        await telling.add(message, "planner")
    spans = [each.body.span_id.hex() for each in messages]
    assert heard == spans[:3]
    for work in later:
        await work
    assert heard == spans
