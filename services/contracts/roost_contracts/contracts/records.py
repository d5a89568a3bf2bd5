"""Reading what a contract left: its history, and its messages without their payloads."""

import re
from datetime import datetime

from roost_contracts.contracts.engine import Engine, no_such_contract
from roost_contracts.storage import now_ms
from roost_contracts.traffic.drops import ids_of
from roost_domain.errors import InvalidError, UnavailableError
from roost_domain.events import Event
from roost_domain.relay import envelope
from roost_domain.relay.contract import CONTRACT, MAX_RECORDS, Contract, home_of
from roost_domain.relay.envelope import Parsed
from roost_domain.relay.history import History, Seal, sealed_bytes
from roost_domain.relay.identity import to_base64
from roost_platform.commits import Commit
from roost_platform.reads import Page, Paging
from roost_platform.relay.copies import trusted_commit
from roost_platform.streams import Stream


async def from_home(engine: Engine, id: str) -> tuple[Contract, list[Event]]:
    head, after, events = await engine.load(id), 0, list[Event]()
    assert head.state is not None
    while len(events) < head.state.length:
        if not (messages := await engine.log.log.read(head.subject, after)):
            raise UnavailableError("the contract's records could not all be read; try again shortly")
        events += [event for each in messages for event in Commit.model_validate_json(each.data).events]
        after = messages[-1].sequence
    return head.state, events[: head.state.length]


async def from_copy(shared: Stream, id: str) -> tuple[Contract, list[Event]]:
    """As far as the shared log has it. A commit's pointers are to the home's stream, so every record is read."""
    contract, after, events = None, 0, list[Event]()
    subjects = f"{shared.prefix}.{CONTRACT.kind}.{id}.*"
    while home_of(id) and len(events) < MAX_RECORDS and (messages := await shared.read(subjects, after)):
        after = messages[-1].sequence
        events += [event for commit in map(trusted_commit, messages) if commit for event in commit.events]
    try:
        for event in events:
            contract = CONTRACT.apply(contract, event)
    except (ValueError, KeyError, TypeError):
        raise UnavailableError(f"the shared log's copy of contract {id} is damaged; ask its home") from None
    if contract is None:
        raise no_such_contract(id)
    return contract, events


async def export(engine: Engine, contract: Contract, events: list[Event]) -> History:
    code = await engine.modules.code(contract.proposal.module, contract.home)
    (signer, key), now = engine.authority.session(), now_ms()
    signature = to_base64(signer.sign("seal", sealed_bytes(contract.id, contract.length, contract.head, now)))
    seal = Seal(
        length=contract.length, head=contract.head, exported_at=now, credential=key.credential, signature=signature
    )
    return History(
        contract_id=contract.id,
        module=to_base64(code),
        records=[{"type": each.type} | each.data for each in events],
        seal=seal,
    )


def message_event(message: Parsed, time: datetime) -> Event:
    """A message as traces show it: without its payload."""
    body = message.body
    data = {"contract_id": body.contract_id, "to": body.receiver, "sequence": body.sequence, "bytes": len(body.payload)}
    id, principal = body.token.nonce.hex(), f"agent:{body.sender}"
    return Event(id=id, type="MessageSent", version=1, time=time, principal=principal, data=data, **ids_of(body))


async def messages_of(frames: Stream, session_id: str, id: str, paging: Paging) -> Page[Event]:
    after = paging.page_token or "0"
    if not (re.fullmatch("[0-9]{1,18}", after) and re.fullmatch("[0-9a-f]{32}", session_id) and home_of(id)):
        raise InvalidError("pageToken does not belong to this list; pass its nextPageToken unchanged")
    subjects = f"{frames.prefix}.{session_id}.{id}.>"
    found = await frames.read(subjects, int(after), paging.limit)
    times = (datetime.fromisoformat(each.headers["Nats-Time-Stamp"]) for each in found)
    events = [message_event(envelope.parse(each.data), time) for each, time in zip(found, times, strict=True)]
    has_more = found and await frames.next(subjects, found[-1].sequence)
    return Page[Event](items=events, next_page_token=str(found[-1].sequence) if has_more else None)
