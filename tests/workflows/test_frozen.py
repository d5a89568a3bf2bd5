"""What a released Roost stored or sent still reads, replays and means the same. Never edit a sample: add one."""

import functools
import json
from datetime import UTC, datetime
from pathlib import Path
from typing import get_args

import pytest

from roost._definitions import definition_of
from roost.client import WorkflowHistory
from roost.testing import Replayer
from roost.workflow._replay import as_input, new_instance, replay
from roost_domain.workflows import protocol, steps
from roost_domain.workflows.agenda import Agenda
from roost_domain.workflows.deadlines import Beat
from roost_domain.workflows.evolve import RUN
from roost_domain.workflows.limits import run_key
from roost_domain.workflows.resource import summary
from roost_projector.views.workflows import VIEWS
from tests.formats.test_frozen import holds, lines
from tests.workflows.frozen_code import Contracting, Ending, Everything

SAMPLES = Path(__file__).with_name("samples")


@pytest.fixture(scope="module")
def histories():
    files = sorted(SAMPLES.glob("histories-*.jsonl"))
    saved = [WorkflowHistory.from_json(None, each) for file in files for each in lines(file)]
    return {each.run_id: each for each in saved}


def fold(events, state=None):
    return functools.reduce(RUN.apply, events, state)


def test_every_kind_of_event_step_and_marker_has_a_sample(histories):
    events = [each for history in histories.values() for each in history.events]
    assert {(each.type, each.version) for each in events} == {(fact.__name__, fact.version) for fact in RUN.facts}
    requests = get_args(get_args(steps.Request)[0])
    kinds = {kind for request in requests for kind in get_args(request.model_fields["kind"].annotation)}
    assert {each.data["request"]["kind"] for each in events if each.type == "StepRequested"} == kinds
    assert len({each.data["kind"] for each in events if each.type == "MarkerRecorded"}) == 3


async def test_the_histories_replay_and_the_code_comes_to_the_result_that_it_had(histories):
    await Replayer(workflows=[Everything, Ending, Contracting]).replay_workflows(histories.values())
    (events,) = (each.events for each in histories.values() if each.workflow_id == "everything")
    instance = new_instance({"Everything": definition_of(Everything)}, as_input(1, events[0]), None)
    await replay(instance, events)
    assert instance.query("so_far", []) == fold(events).result
    instance.discard()


def test_the_read_model_shows_what_the_whole_state_would_after_every_event(histories):
    (view,) = VIEWS
    for history in histories.values():
        whole = kept = None
        for event in history.events:
            whole, kept = RUN.apply(whole, event), view.aggregate.apply(kept, event)
            assert view.row(kept) == view.row(summary(whole))


def test_the_histories_fold_to_the_saved_states_and_those_fold_on(histories):
    for sample in lines(SAMPLES / "states-1.jsonl"):
        state = RUN.state.model_validate(sample["state"])
        events = histories[state.run_id].events
        assert holds(state.model_dump(mode="json"), sample["state"])
        assert fold(events[: state.length]) == state
        assert fold(events[state.length :], state) == fold(events)


def test_agendas_read_as_their_states_say():
    """Lanes are hashes that services of different releases must agree on."""
    for sample in lines(SAMPLES / "states-1.jsonl"):
        state, now = RUN.state.model_validate(sample["state"]), datetime.fromisoformat(sample["time"])
        assert Agenda.decode(sample["agenda"]) == Agenda.of(state, now)
    agenda = Agenda(True, True, True, 1.5, 3, "d", ("w1", "a2"), ("x", "y"))
    assert agenda.encode() == "v1;oes;1.5;3;d;w1,a2;x,y"
    assert Agenda.decode("v1;oes;1.5;3;d;w1,a2;x,y;from a later release") == agenda
    assert Agenda.decode("v2;unknown") == Agenda(is_open=True, errands=True, due=1)


def test_ids_keep_their_places_in_the_log():
    assert run_key("default", "order-7") == ("default", "order-7")
    assert run_key("default", "Order #7") == ("default", "id-24395b79e305d9920fb2ea4541e0589f604d0868")


def test_a_beat_reads():
    beat = Beat.model_validate_json('{"format":1,"time":"2030-01-01T00:00:00Z","details":[7,{"of":9}]}')
    assert (beat.time, beat.details) == (datetime(2030, 1, 1, tzinfo=UTC), [7, {"of": 9}])


@pytest.mark.parametrize(("way", "kinds"), [("upward", protocol.Upward), ("downward", protocol.Downward)])
def test_every_message_between_worker_and_service_reads_and_is_written_the_same(way, kinds):
    sent = [each[way] for each in lines(SAMPLES / "protocol-1.jsonl") if way in each]
    (frame,) = protocol.frames([json.dumps(each).encode() for each in sent])
    messages = getattr(protocol, way)().validate_json(frame)
    assert {type(each) for each in messages} == set(get_args(kinds))
    assert all(holds(each.model_dump(mode="json"), sample) for each, sample in zip(messages, sent, strict=True))


def test_a_blocked_workers_pulse_reads():
    (sample,) = (each["pulse"] for each in lines(SAMPLES / "protocol-1.jsonl") if "pulse" in each)
    assert holds(protocol.Blocked.model_validate(sample).model_dump(mode="json"), sample)
