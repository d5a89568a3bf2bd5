"""What a released Relay node stored or exported still opens. Never edit a sample: add one."""

import json
from base64 import b64decode
from pathlib import Path

import pytest

from roost_contracts.contracts.live import Cursor
from roost_contracts.members.authority import unseal_key
from roost_contracts.traffic.states import PublishedState
from roost_domain.errors import RoostError
from roost_domain.relay import envelope, identity
from roost_domain.relay.breaker import BREAKER, breaker_key
from roost_domain.relay.contract import CONTRACT
from roost_domain.relay.history import History, verify
from roost_domain.relay.intents import INTENT, word_key
from roost_domain.relay.members import MEMBER
from roost_domain.relay.modules import MODULE
from roost_platform.commits import Commit
from roost_platform.settings import Settings
from tests.relay.rules.table import load

SAMPLES = Path(__file__).parents[1] / "samples"
AGGREGATES = {each.kind: each for each in (MEMBER, INTENT, MODULE, CONTRACT, BREAKER)}
ROOT = identity.read_public_key((SAMPLES / "root-1.pem").read_bytes())
KEPT = json.loads((SAMPLES / "kept-1.json").read_text())


def events(path):
    for line in map(json.loads, path.read_text().splitlines()):
        for event in Commit.model_validate(line["commit"]).events:
            yield tuple(line["subject"].split(".")[2:-1]), event


@pytest.fixture(scope="module")
def states():
    """By kind and key."""
    found = {}
    for key, event in events(SAMPLES / "log-1.jsonl"):
        found[key] = AGGREGATES[key[0]].apply(found.get(key), event)
    return found


def test_every_kind_of_event_has_a_frozen_sample():
    frozen = {(event.type, event.version) for log in SAMPLES.glob("log-*.jsonl") for _, event in events(log)}
    assert {(fact.__name__, fact.version) for each in AGGREGATES.values() for fact in each.facts} <= frozen


def test_a_log_gives_the_same_members_intents_modules_and_contracts(states):
    members = {key[2]: each for key, each in states.items() if key[0] == "member"}
    assert {name: each.status for name, each in members.items()} == {
        "sink": "admitted",
        "source": "admitted",
        "thief": "revoked",
        "left": "left",
    }
    assert members["thief"].revoked_keys == [members["thief"].fingerprint]
    assert members["sink"].capabilities[0].constraints == {
        "actuator_safety_limits": {"min_angle": -45, "max_angle": 45}
    }
    assert states["intent", *word_key("lab", "pipe")].intent.receivers("source") == ["sink"]
    assert states["intent", *word_key("lab", "gone")] is None
    completed, cancelled = (each for key, each in states.items() if key[0] == "contract")
    assert (completed.standing.outcome, completed.standing.round, completed.standing.result) == (
        "completed",
        3,
        {"seen": 1},
    )
    assert completed.limits == {"sink": {"min_angle": -30, "max_angle": 30}}
    assert cancelled.standing.outcome == "cancelled"
    assert cancelled.proposal.module == states["module", *word_key("lab", "traps")].hash


def test_an_exported_history_goes_on_verifying(states):
    history = History.model_validate_json((SAMPLES / "history-1.json").read_bytes())
    assert verify(history, ROOT, load) == states["contract", history.contract_id]


def test_a_stored_message_and_a_published_state_hold_under_their_kept_credentials():
    state = PublishedState.model_validate(KEPT["state"])
    for raw, credential, payload in [
        (KEPT["envelope"], identity.Credential.model_validate(KEPT["signer"]), {"n": 1, "angle": 10}),
        (state.envelope, state.credential, {"seen": 1}),
    ]:
        parsed, key = envelope.parse(b64decode(raw)), identity.check_credential(credential, ROOT)
        parsed.check_signature(key)
        assert (parsed.body.sender, parsed.body.key_id, parsed.payload()) == ("lab/source", key.id, payload)


def test_a_cursor_gives_the_same_places():
    cursor = Cursor.model_validate(KEPT["cursor"])
    assert (cursor.handled, cursor.sequences["lab/source"]) == ({"source": 0, "sink": 1}, 6)


def test_the_sealed_node_key_opens_under_its_roost_key_only():
    def unseal(key):
        return unseal_key(
            b64decode(KEPT["node-key"]), Settings(nats_url="unused", key=key).derive_key("relay node key")
        )

    assert identity.fingerprint(unseal("k" * 32).public_key()) == KEPT["node-key-fingerprint"]
    with pytest.raises(RoostError, match="another ROOST_KEY"):
        unseal("x" * 32)


def test_a_breaker_opens_and_closes_under_the_same_key():
    (key, opened), (_, closed) = events(SAMPLES / "log-breaker-1.jsonl")
    state = BREAKER.apply(None, opened)
    assert (state.intent, key) == ("look", ("breaker", *breaker_key(state.atespace, "hub", "look")))
    assert BREAKER.apply(state, closed) is None
