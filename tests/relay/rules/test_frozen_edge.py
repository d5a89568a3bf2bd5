"""What a released edge node stored still opens. Never edit a sample: add one."""

import json

from roost_contracts.contracts.replicas import Replica
from roost_contracts.members.presence import Whereabouts
from roost_domain.relay import identity
from roost_domain.relay.fallback import FALLBACK, consult
from roost_domain.relay.intents import DefinedIntent
from roost_domain.relay.members import Member
from roost_domain.relay.modules import NamedModule
from roost_domain.relay.nodes import BUCKETS, NODE, DigestHead, EdgeNode, Membership, bucket_hash, bucket_of
from roost_domain.tokens import TokenState
from roost_platform.relay import wasm
from tests.relay.rules.table import load
from tests.relay.rules.test_frozen import SAMPLES, events

KEPT = json.loads((SAMPLES / "kept-edge-1.json").read_text())
ENTRIES = {
    "member": Member,
    "presence": Whereabouts,
    "node": EdgeNode,
    "token": TokenState,
    "intent": DefinedIntent,
    "module": NamedModule,
}


def membership():
    joined = Membership.model_validate_json((SAMPLES / "membership-1.json").read_bytes())
    return joined, identity.read_public_key(joined.root_public_key.encode())


def states_of(aggregate):
    """After each event."""
    states = [None]
    for key, event in events(SAMPLES / "log-edge-1.jsonl"):
        if key[0] == aggregate.kind:
            states.append(aggregate.apply(states[-1], event))
    return states[1:]


def test_every_kind_of_node_and_fallback_event_has_a_frozen_sample():
    frozen = {(event.type, event.version) for log in SAMPLES.glob("log-*.jsonl") for _, event in events(log)}
    assert {(fact.__name__, fact.version) for fact in (*NODE.facts, *FALLBACK.facts)} <= frozen


def test_a_log_and_a_membership_give_the_same_node():
    (admitted, revoked), (joined, _) = states_of(NODE), membership()
    assert (admitted.name, admitted.atespaces, admitted.is_revoked, revoked.is_revoked) == (
        "node-a",
        ["*"],
        False,
        True,
    )
    assert (joined.ticket.name, joined.ticket.certificate) == ("node-a", admitted.certificate)


def test_a_stored_hold_is_released_under_a_stored_replica():
    contract, (engaged, *_, released, failed) = Replica.model_validate(KEPT["replica"]).contract, states_of(FALLBACK)
    assert (contract.is_well_formed, contract.home, contract.phase) == (True, "hub", "ESTABLISHED")
    assert (contract.parties["actuator"].node, released.state, failed.state) == ("node-a", None, None)
    _, orders = consult(load(wasm.built_in("degrade_to_hold_position")), engaged.state, contract, [], 0)
    assert [(each.role, each.data) for each in orders.effects] == [("actuator", {"command": "release_hold"})]


def test_a_digests_head_holds_under_the_root_and_names_buckets_that_still_open():
    head = identity.opened(
        identity.Signed.model_validate(KEPT["digest-head"]), membership()[1], "digest-head", DigestHead
    )
    texts, found = [KEPT["buckets"].get(str(index), "{}") for index in range(BUCKETS)], {}
    assert (head.node, head.buckets) == ("node-a", [bucket_hash(each) for each in texts])
    for index, text in enumerate(texts):
        for key, entry in json.loads(text).items():
            assert bucket_of(key) == index
            found[key] = ENTRIES[key.partition("/")[0]].model_validate(entry)
    assert {key.partition("/")[0] for key in found} == ENTRIES.keys()
    assert (found["member/lab/actuator"].node, found["presence/lab/actuator"].is_linked) == ("node-a", True)
    assert found["token/operator"].grant.roles == ["admin"]
