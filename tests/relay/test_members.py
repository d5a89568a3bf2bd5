"""Admission, ownership, revocation, the digest, and what new keys do to a contract."""

import asyncio

import pytest

from roost.relay import Capability, ContractEndedError
from roost_domain.relay import identity
from roost_domain.relay.history import verify
from roost_domain.relay.identity import SessionCertificate
from tests.relay.hands import Hand, new_key
from tests.relay.rules.table import load
from tests.relay.world import refused, seat_of
from tests.support.waiting import until

SEEING = {"function": "detect_objects", "constraints": {"max_latency_ms": 100}, "context": {"gpu_accelerated": True}}


async def test_only_its_owner_its_namesake_or_an_admin_changes_a_member(world):
    tokens = [await world.token("write") for _ in range(3)]
    owner, namesake, stranger = (world.client_for(each["token"]) for each in tokens)
    name, key = tokens[1]["name"], new_key().public_key()
    assert (await owner.admit(name, key)).owner == tokens[0]["name"]
    with refused("not_the_owner"):
        await stranger.admit(name, new_key().public_key())
    with refused("not_the_owner"):
        await stranger.declare(name, Capability(function="spy"))
    with refused("key_in_use"):
        await stranger.admit("double", key)

    status, body = await world.call(
        "POST", "/v1/capabilities", tokens[1]["token"], json=SEEING | {"atespace": world.atespace}
    )
    assert (status, body["capability_hash"]) == (201, Capability(**SEEING).hash)
    await namesake.declare(name, Capability(**SEEING))
    await owner.declare(name, Capability(**SEEING | {"context": {}}))
    await world.client.declare(name, Capability(function="plan_path"))
    versions = await stranger.capability_versions(name)
    assert [[each.context for each in version.capabilities] for version in versions] == [
        [SEEING["context"]],
        [{}],
        [{}, {}],
    ]


async def test_a_session_key_must_be_the_members_own_and_small(world):
    first, second = await world.hand("first", "f"), Hand(f"{world.atespace}/second", "f")
    public = second.key.public_key()
    with refused("untrusted"):
        await world.client.admit("second", public, session=first.signer.certificate)
    borrowed = SessionCertificate(**first.signer.certificate.document | {"member": second.member})
    with refused("key_in_use"):
        await world.client.admit("second", public, session=identity.sign(second.key, "session", borrowed))

    class Padded(SessionCertificate):
        padding: str = "x" * 2000

    padded = identity.sign(second.key, "session", Padded(**second.signer.certificate.document))
    body = {"public_key": identity.public_pem(public), "session": padded.model_dump()}
    status, problem = await world.call("PUT", f"/v1/members/{second.member}", json=body)
    assert status == 400 and "session's certificate" in problem["detail"]
    assert [each.member for each in await world.client.members()] == [first.member]


async def test_the_digest_lists_the_members_that_a_token_covers_and_the_keys_that_were_revoked(world):
    reader = world.client_for((await world.token("read"))["token"])
    await world.client.admit(f"not-{world.atespace}/other", new_key().public_key())
    admitted = await world.client.admit(
        "eye", new_key().public_key(), capabilities=[Capability(**SEEING)], metadata={"rack": 4}
    )
    digest = await reader.digest()
    assert [each.member for each in digest.members] == ["node:hub", admitted.member]
    assert (digest.members[1].capabilities, digest.members[1].metadata) == ([Capability(**SEEING)], {"rack": 4})
    assert (digest.expires_at - digest.issued_at, digest.sync_interval_ms) == (300_000, 10_000)
    await world.client.revoke("eye")
    digest = await reader.digest()
    assert (len(digest.members), digest.revoked) == (1, [admitted.fingerprint])


async def test_an_agent_refuses_a_node_with_another_root(world):
    with refused("untrusted"):
        await world.start(world.source(root=identity.fingerprint(new_key().public_key())))


async def test_revoking_a_party_stops_it_for_good_and_brings_in_a_substitute(world):
    key = new_key()
    source, sink, spare = world.source(), world.sink("a", key), world.sink("b")
    serving = asyncio.create_task(sink.serve())
    world.callback(serving.cancel)
    await until(lambda: any_online(world))
    pipe = await world.piped(source, spare)
    lost = await seat_of(sink, pipe.view)

    await world.client.revoke("a")
    with refused("revoked"):
        await serving
    with pytest.raises(ContractEndedError):
        await lost.send({"n": 0}, to="source")
    await pipe.send({"n": 1})
    assert await until(lambda: spare.got) == [1]

    for name in ("a", "renamed"):
        with refused("revoked"):
            await world.client.admit(name, key.public_key())
    with refused("revoked"):
        await world.client_for((await world.token("write"))["token"]).admit("a", new_key().public_key())
    assert (await world.client.admit("a", new_key().public_key())).status == "offline"


async def any_online(world):
    return "online" in [each.status for each in await world.client.members()]


async def test_a_second_process_with_an_agents_name_replaces_the_first(world):
    key = new_key()
    first = asyncio.create_task(world.source(key).serve())
    world.callback(first.cancel)
    await until(lambda: any_online(world))
    await world.start(world.source(key))
    with refused("replaced"):
        await first


async def test_session_keys_rotate_without_disturbing_a_contract(world):
    source, sink = world.source(rotate_seconds=0.001), world.sink()
    pipe = await world.piped(source, sink)
    for n in range(5):
        await pipe.send({"n": n})
    await pipe.complete()
    assert sink.got == [*range(5)]
    history = await world.client.history(pipe.id)
    assert verify(history, await world.client.root_key(), load).standing.round == 1
    shown = [each for record in history.records for each in record["credentials"].values()]
    assert [each["session"]["document"]["member"] for each in shown].count(source.member) == 2


async def test_a_new_long_term_key_sends_the_contract_back_to_negotiation_and_loses_no_message(world):
    source, old, new = world.source(), world.sink(), world.sink()
    async with old:
        pipe = await world.piped(source)
    await pipe.send({"n": 1})
    await world.start(new)
    assert await until(lambda: new.got) == [1]
    history = await world.client.history(pipe.id)
    assert [(each["type"], each["input"]["type"]) for each in history.records[3:]] == [
        ("ContractReopened", "party_changed"),
        ("PartyAnswered", "accept"),
        ("ContractEstablished", "accept"),
    ]
    assert verify(history, await world.client.root_key(), load).standing.round == 2


async def test_messages_that_wait_are_dropped_if_their_sender_is_revoked(world):
    sink, spare = world.sink(), world.agent("spare")
    hand, view = await world.piped_by_hand(sink)
    spare.declare("source")
    await world.start(spare)
    await world.client.request_review(view.contract_id)
    assert await world.post(hand.data(view, "sink", {"n": 1})) is None
    await world.client.revoke("source")
    await world.client.decide_review(view.contract_id, approved=True)
    view = await world.reaches(view.contract_id, lambda view: view.state == "ESTABLISHED" and view.round > 1)
    await (await seat_of(spare, view)).send({"n": 2})
    assert await until(lambda: sink.got) == [2]
