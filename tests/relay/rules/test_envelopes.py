"""Envelopes, the JSON in them, the fragments that carry them, and their order."""

import asyncio
import random
from contextlib import suppress

import pytest
import rfc8785

from roost_contracts.traffic import order
from roost_domain.errors import UnavailableError
from roost_domain.relay import envelope, fragments, traffic
from roost_domain.relay.envelope import DropError
from roost_domain.relay.fragments import MTU, Joiner, Splitter
from roost_domain.relay.link_pb2 import DATA, Envelope, Fragment, Packet
from roost_domain.relay.values import canonical, check_json
from tests.relay.rules.table import Table


@pytest.fixture(scope="module")
def table():
    return Table().agree()


def altered(rng, data):
    data = bytearray(data)
    for _ in range(rng.choice([1, 1, 2, 8])):
        at = rng.randrange(len(data) + 1)
        data[at : at + rng.choice([0, 1, 1, 5, 400])] = rng.choice([b"", rng.randbytes(rng.randint(1, 6)), data[:at]])
    return bytes(data)


def test_the_canonical_form_is_that_of_rfc_8785_and_is_refused_where_that_has_none():
    rng = random.Random(1)
    words = ["", "a", "B", "1", "e.0", "é", "\ufb33", "😀", "\ud800", '"\\/', *map(chr, (*range(33), 127))]
    edges = [
        None,
        True,
        False,
        0,
        -0.0,
        1.0,
        0.8,
        1e-4,
        1e-5,
        1e16,
        1e21,
        2**53 - 1,
        2**53,
        -(2**53),
        float("nan"),
        b"",
    ]

    def value(depth):
        match rng.randrange(5 if depth else 3):
            case 0:
                return rng.choice(edges)
            case 1:
                return rng.uniform(-1, 1) * 10 ** rng.randint(-8, 22)
            case 2:
                return rng.choice(words)
            case 3:
                return rng.choice([list, tuple])(value(depth - 1) for _ in range(rng.randrange(3)))
        keys = rng.choice([words, words[:8], [1, None]])
        return {rng.choice(keys): value(depth - 1) for _ in range(rng.randrange(4))}

    def spelled(dump, given):
        with suppress(ValueError):
            return dump(given)

    for given in (value(2) for _ in range(10_000)):
        assert spelled(canonical, given) == spelled(rfc8785.dumps, given), given


def test_no_altered_envelope_is_accepted_and_none_crashes_the_parser(table):
    hand, rng, reasons = table.hands["planner"], random.Random(1), set()
    raw, key = hand.data(table.view, "actuator", {"angle": 10}), table.key_of(hand)
    envelope.parse(raw).check_signature(key)
    outer = Envelope.FromString(raw)
    body, signature = (
        Envelope(body=outer.body).SerializeToString(),
        Envelope(signature=outer.signature).SerializeToString(),
    )
    flipped = [raw[:at] + bytes([raw[at] ^ 1 << bit]) + raw[at + 1 :] for at in range(len(raw)) for bit in range(8)]
    respelled = [signature + body, raw + signature, body + raw, raw + b"\x18\x01"]
    random_ones = [*(altered(rng, raw) for _ in range(3000)), *(rng.randbytes(size) for size in range(300))]
    for each in {*flipped, *respelled, *random_ones, *(raw[:at] for at in range(len(raw)))} - {raw}:
        with pytest.raises(DropError) as caught:
            envelope.parse(each).check_signature(key)
        reasons.add(caught.value.reason)
    assert reasons == {"malformed", "unsigned", "forged"}


def test_a_signature_for_another_purpose_signs_no_envelope(table):
    hand = table.hands["planner"]
    body = envelope.parse(hand.data(table.view, "actuator", {})).signed
    raw = Envelope(body=body, signature=hand.signer.sign("link", body)).SerializeToString()
    with pytest.raises(DropError, match="forged"):
        envelope.parse(raw).check_signature(table.key_of(hand))


VALUES = [b"NaN", b'1,"s3cret":2', b"[" * 99_999, b"[" * 32 + b"]" * 32, b"9" * 5000]


@pytest.mark.parametrize(
    "payload",
    [b"", b"[]", b'{"s3cret\xff":1}', *(b'{"s3cret":%s}' % each for each in VALUES)],
    ids=lambda payload: str(len(payload)),
)
def test_a_payload_that_two_parsers_could_read_differently_is_dropped_without_being_quoted(table, payload):
    parsed = envelope.parse(table.hands["planner"].sealed(table.view, DATA, payload))
    with pytest.raises(DropError, match="malformed") as caught:
        parsed.payload()
    assert "s3cret" not in caught.value.detail


@pytest.mark.parametrize("value", [2**53, 1e20, float("inf"), "\ud800"], ids=ascii)
def test_a_value_that_would_not_come_back_from_a_module_is_refused(value):
    check_json({"near": [2**53 - 1, 1e21, 0.1234567890123456, "1" * 30]}, 100)
    with pytest.raises(ValueError, match="it must be JSON"):
        check_json({"value": value}, 100)


def test_a_malformed_counter_proposal_in_a_renegotiation_costs_its_party_no_message():
    table = Table().agree()
    table.say("vision", "error")
    table.say("planner", "counter_proposal", counter_proposal={})
    assert table.view.parties[1].answer == "malformed"
    message = envelope.parse(table.hands["planner"].data(table.view, "actuator", {"angle": 1}))
    traffic.check_message(table.contract, "planner", message)
    table.say("planner", "reject")
    with pytest.raises(DropError, match="not_agreed"):
        traffic.check_message(table.contract, "planner", message)


def test_fragments_fit_the_mtu_and_join_in_any_order():
    rng, splitter, joiner = random.Random(2), Splitter(), Joiner()
    for largest in [envelope.MAX_ENVELOPE_BYTES, *range(MTU - 6, MTU + 2), *rng.choices(range(20_000), k=40)]:
        packets = [Packet(envelope=rng.randbytes(size)) for size in (largest, *rng.choices(range(5000), k=3))]
        pieces = [piece for packet in packets for piece in splitter.split(packet)]
        rng.shuffle(pieces)
        assert max(map(len, pieces)) <= MTU
        joined = [packet.envelope for piece in pieces if (packet := joiner.add(piece, 0)) is not None]
        assert sorted(joined) == sorted(each.envelope for each in packets)


def piece(id=1, index=0, total=2, data=b"x"):
    return Packet(fragment=Fragment(fragment_id=id, index=index, total_fragments=total, data=data)).SerializeToString()


@pytest.mark.parametrize(
    ("pieces", "fault"),
    [
        ([piece(data=b"x" * MTU)], "over the MTU"),
        ([piece(total=0)], "from 1 to"),
        ([piece(index=2)], "from 1 to"),
        ([piece(total=fragments.MAX_FRAGMENTS + 1)], "from 1 to"),
        ([piece(), piece()], "disagree"),
        ([piece(), piece(index=1, total=3)], "disagree"),
        ([piece(id) for id in range(9)], "unfinished at once"),
        ([piece(total=1, data=piece())], "itself fragmented"),
        ([piece(total=1, data=b"\xff")], "not a packet"),
        ([piece(index=index, total=20) for index in range(12)], "not whole within 10 s"),
    ],
)
def test_fragments_past_a_limit_are_refused(pieces, fault):
    joiner = Joiner()
    for second, each in enumerate(pieces[:-1]):
        assert joiner.add(each, second) is None
    with pytest.raises(DropError, match=fault):
        joiner.add(pieces[-1], len(pieces) - 1)


def test_altered_fragments_give_a_packet_or_a_drop():
    rng, outcomes = random.Random(3), set()
    pieces = Splitter().split(Packet(envelope=rng.randbytes(3000)))
    for _ in range(1000):
        joiner = Joiner()
        try:
            for each in pieces:
                outcomes.add(type(joiner.add(altered(rng, each[:14]) + each[14:] if rng.random() < 0.3 else each, 0)))
        except DropError:
            outcomes.add(DropError)
    assert outcomes == {type(None), Packet, DropError}


async def test_envelopes_that_come_in_any_order_and_twice_are_taken_in_order_and_once(monkeypatch):
    monkeypatch.setattr(order, "GAP_SECONDS", 600)

    async def arrive(queue, sequence, taken):
        with suppress(DropError):
            async with queue.turn(sequence):
                await asyncio.sleep(0)
                taken.append(sequence)

    for seed in range(20):
        queue, taken = order.Order(), []
        await asyncio.gather(
            *(arrive(queue, each, taken) for each in random.Random(seed).sample([*range(1, 21)] * 2, 40))
        )
        assert taken == [*range(1, 21)]


async def test_a_number_is_free_again_after_a_busy_answer_but_never_offered_to_a_new_process():
    queue = order.Order(4)
    with pytest.raises(UnavailableError):
        async with queue.turn(5):
            assert queue.highest == 5
            raise UnavailableError("busy")
    async with queue.turn(5):
        pass
    assert queue.last == 5
