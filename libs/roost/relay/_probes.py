"""Answers a node's latency probes. Nothing here can reach a handler."""

import os
from collections.abc import Callable, Mapping
from time import perf_counter

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from pydantic import ValidationError

from roost.relay._contract import encode
from roost.relay._link import Link
from roost.relay._seat import Seat
from roost.relay._work import Tasks
from roost_domain.relay.envelope import MAX_ENVELOPE_BYTES, DropError
from roost_domain.relay.latency import Ping, Pong
from roost_domain.relay.link_pb2 import DATA, Body, Envelope, Packet
from roost_domain.relay.values import parse_object

_MAX_UNSENT = 64


def start(link: Link, seats: Mapping[str, Seat]) -> Callable[[bytes], None]:
    """Gives what takes each `Packet.probe`."""
    key = Ed25519PrivateKey.from_private_bytes(os.urandom(32))  # The agent's own key signs nothing that a node chose.
    public, unsent = key.public_key(), Tasks()

    def serialize(payload: str) -> None:
        signed = Body(kind=DATA, payload=encode({"probe": payload}, MAX_ENVELOPE_BYTES)).SerializeToString()
        opened = Envelope.FromString(Envelope(body=signed, signature=key.sign(signed)).SerializeToString())
        public.verify(opened.signature, opened.body)
        parse_object(Body.FromString(opened.body).payload)

    def answer(data: bytes) -> None:
        heard = perf_counter()
        try:
            ping = Ping.model_validate_json(data)
        except ValidationError:
            raise DropError("malformed", "the node's probe cannot be read") from None
        if len(unsent) >= _MAX_UNSENT:
            return
        seat, began = seats.get(ping.contract_id), perf_counter()
        serialize(ping.payload)
        now = perf_counter()
        pong = Pong(
            id=ping.id,
            spent_ms=(now - heard) * 1000,
            serialization_ms=(now - began) * 1000,
            handler_ms=seat.durations.next_ms() if seat else None,
        )
        unsent.spawn(link.send(Packet(probe=pong.as_bytes())))

    return answer
