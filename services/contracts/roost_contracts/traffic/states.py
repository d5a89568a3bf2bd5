"""The intermediate state that each party last published. Its contract's home keeps it."""

from base64 import b64decode
from typing import Literal

from roost_contracts.contracts.live import Live
from roost_domain.events import Record
from roost_domain.relay import envelope
from roost_domain.relay.contract import Contract
from roost_domain.relay.envelope import DropError, Parsed
from roost_domain.relay.identity import Credential, SessionKey, to_base64
from roost_domain.relay.resources import MAX_STATE_BYTES, SharedState
from roost_domain.relay.traffic import check_sender
from roost_domain.relay.values import check_json
from roost_platform.streams import Stream


class PublishedState(Record):
    """Stored under `state.<contract>.<role>`."""

    format: Literal[1] = 1
    envelope: str
    credential: Credential


async def publish(kept: Stream, live: Live, role: str, message: Parsed, key: SessionKey) -> None:
    check_sender(live.contract, role)
    if len(message.body.payload) > MAX_STATE_BYTES:
        raise DropError("too_large", f"a party's state is over {MAX_STATE_BYTES} bytes")
    try:
        check_json(message.payload(), MAX_STATE_BYTES)
    except ValueError as error:
        raise DropError("malformed", f"in the state, {error}") from None
    record = PublishedState(envelope=to_base64(message.raw), credential=key.credential)
    live.save_soon()
    await kept.append(f"{kept.prefix}.state.{live.contract.id}.{role}", record.as_bytes(), {})


async def published(kept: Stream, contract: Contract) -> list[SharedState]:
    states = []
    for role in contract.parties if contract.is_open else ():
        if stored := await kept.last(f"{kept.prefix}.state.{contract.id}.{role}"):
            record = PublishedState.model_validate_json(stored.data)
            data = envelope.parse(b64decode(record.envelope)).payload()
            states.append(SharedState(role=role, data=data, **dict(record)))
    return states
