"""What the node drops, by either way in. The sender learns nothing, and the receiver's handler never runs."""

import asyncio
import os
from types import SimpleNamespace

import aiohttp
import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from roost_domain.relay import envelope
from roost_domain.relay.fragments import MTU, RESET
from roost_domain.relay.identity import SessionSigner
from roost_domain.relay.link_pb2 import NOTICE, STATE, Envelope, Fragment, Packet, TtlToken
from tests.relay.hands import Hand, now_ms
from tests.relay.wire import Wire
from tests.relay.world import LIMITS
from tests.support.waiting import until

AGREED = {"actuator_safety_limits": {"min_angle": -30, "max_angle": 30}}


@pytest.fixture
async def pipe(world):
    sink = world.sink(constraints=LIMITS | {"max_resolution": "640x480"})
    hand, view = await world.piped_by_hand(sink, terms=AGREED)
    return SimpleNamespace(hand=hand, view=view, sink=sink)


def token(life):
    return TtlToken(expires_at=now_ms() + life, nonce=os.urandom(12))


def bad_envelopes(hand, view, outsider):
    """Each with its reason. They are made one at a time, so that their sequences leave no gaps."""

    def data(payload=None, by=hand, **fields):
        return by.data(view, "sink", payload or {"n": -1}, **fields)

    def early(**fields):
        return data(sequence=hand.sequence + 1, **fields)

    yield "malformed", b"\xff" * 20
    yield "malformed", early(span_id=b"")
    yield "unsigned", Envelope(body=Envelope.FromString(early()).body).SerializeToString()
    yield "forged", early().replace(b'"n": -1', b'"n": -2')
    yield "unknown_key", data(by=Hand(hand.member, "source", hand.key))
    yield "expired", early(token=token(-1))
    yield "expired", early(token=token(86_400_000))
    yield "replayed", data(sequence=1)
    yield "no_contract", early(contract_id="ct-hub-" + "0" * 20)
    yield "no_contract", early(contract_id="a.>")
    yield "no_contract", data(session_id=bytes(16))
    yield "unknown_capability", data(capability_hash=bytes(32))
    yield "not_a_party", data(receiver="source")
    yield "not_a_party", data(receiver="a.>")
    yield "outside_capability", data(receiver_capability_hash=bytes(32))
    yield "outside_capability", data({"n": -1, "resolution": "1920x1080"})
    yield "outside_capability", data({"n": -1, "angle": 60})
    yield "outside_limits", data({"n": -1, "angle": 40})
    yield "malformed", data(b'{"n": -1, "angle": 60, "angle": 0}')
    yield "malformed", hand.sealed(view, NOTICE, {})
    yield "malformed", hand.sealed(view, STATE, {"text": "\ud800"})
    yield "malformed", hand.says(view, "cancel")
    yield "too_large", hand.sealed(view, STATE, {"text": "x" * 70_000})
    yield "stale", hand.says(view, "reject", basis="0" * 64)
    yield "refused", hand.says(view, "signal")
    yield "outsider", data(by=outsider)


@pytest.mark.parametrize("way", ["http", "link"])
async def test_a_bad_envelope_is_dropped_in_silence_and_counted(world, pipe, way):
    hand, view = pipe.hand, pipe.view
    send = world.post if way == "http" else (await Wire.linked(world, hand)).post
    for reason, raw in bad_envelopes(hand, view, await world.hand("outsider", "other")):
        expected = {"http": "not_a_party", "link": "wrong_sender"}[way] if reason == "outsider" else reason
        assert await send(raw) == expected
    assert await send(hand.data(view, "sink", {"n": 1, "angle": 30})) is None
    assert await until(lambda: pipe.sink.got) == [1]
    assert await world.client.contract(view.contract_id) == view


async def test_nothing_is_taken_too_early_too_late_too_large_or_through_another_atespace(world, pipe):
    hand, view = pipe.hand, pipe.view
    elsewhere = (await world.token("write", atespace="elsewhere"))["token"]
    assert await world.post(hand.data(view, "sink", {"n": -1}, sequence=2), elsewhere) == "wrong_sender"
    assert await world.post(bytes(envelope.MAX_ENVELOPE_BYTES + 1)) == "too_large"

    await world.client.cancel(view.contract_id)
    assert await world.post(hand.data(view, "sink", {"n": -1})) == "session_ended"
    recent = (await world.client.drops()).recent[0]
    assert (recent.sender, recent.contract_id, recent.session_id) == (hand.member, view.contract_id, view.session_id)

    view, hand.sequence = await world.client.propose("pipe"), 0
    assert await world.post(hand.data(view, "sink", {"n": -1})) == "not_agreed"
    assert await world.post(hand.says(view.model_copy(update={"negotiation_ttl": 1}), "accept")) == "expired"
    await world.client.revoke("source")
    assert await world.post(hand.says(view, "accept")) == "revoked"
    assert pipe.sink.got == []


async def test_envelopes_are_handled_in_order_and_once_and_a_gap_does_not_stop_them(world, pipe):
    wire = await Wire.linked(world, pipe.hand)
    sent = [pipe.hand.data(pipe.view, "sink", {"n": n}) for n in range(8)]
    before = await world.drop_counts()
    await wire.exchange(*(sent[n] for n in (2, 1, 1, 4, 0, 3, 2)))
    dropped = await world.drop_counts() - before
    assert [await wire.post(sent[n]) for n in (6, 5, 7)] == [None, "replayed", None]
    span = envelope.parse(sent[7]).body.span_id
    assert await wire.post(pipe.hand.data(pipe.view, "sink", {"n": 7}, span_id=span)) == "replayed"
    await wire.post(pipe.hand.data(pipe.view, "sink", {"n": 8}))
    await until(lambda: 8 in pipe.sink.got)
    # On a slow machine, an envelope may not be waited for long enough. It is then dropped, and never late.
    *first, six, seven, eight = pipe.sink.got
    assert (first, first[-1], six, seven, eight) == (sorted(set(first)), 4, 6, 7, 8)
    assert dropped == {"replayed": 7 - len(first)}


async def test_a_link_that_breaks_the_rules_is_reset(world):
    hand = await world.hand("source", "source")
    for reason, message in [
        ("too_large", bytes(MTU + 1)),
        ("too_large", bytes(10 * MTU)),
        ("malformed", "text"),
        ("bad_fragments", Packet(fragment=Fragment(total_fragments=10**6)).SerializeToString()),
    ]:
        wire, before = await Wire.linked(world, hand), await world.drop_counts()
        await (wire.socket.send_str if isinstance(message, str) else wire.socket.send_bytes)(message)
        assert await wire.closed() in (RESET, aiohttp.WSCloseCode.MESSAGE_TOO_BIG)
        assert await until(lambda before=before: more_than(world, before)) == {reason: 1}


async def more_than(world, before):
    return await world.drop_counts() - before


async def test_a_link_needs_the_members_own_session_key_and_a_token_for_its_atespace(world):
    hand = await world.hand("source", "source")
    pretender = SessionSigner(hand.member, hand.key, Ed25519PrivateKey.generate(), now_ms())
    pretender.id = hand.signer.id
    elsewhere = (await world.token("write", atespace="elsewhere"))["token"]
    before = await world.drop_counts()
    wires = [await Wire.greeted(world, pretender), await Wire.greeted(world, hand.signer, elsewhere)]
    assert await asyncio.gather(*(each.closed() for each in wires)) == [RESET, RESET]
    assert await more_than(world, before) == {"forged": 1, "wrong_sender": 1}
