"""Which node an authenticated envelope is for, and what that node does with it."""

from roost_contracts.contracts.engine import Engine
from roost_contracts.contracts.live import Live
from roost_contracts.peers import Peers
from roost_contracts.traffic import states
from roost_contracts.traffic.announcer import Announcer
from roost_contracts.traffic.completion import Backlogs, hold_back
from roost_domain.errors import ConflictError
from roost_domain.relay import link_pb2
from roost_domain.relay.contract import Contract
from roost_domain.relay.envelope import DropError, Parsed
from roost_domain.relay.identity import SessionKey
from roost_domain.relay.judging import input_from
from roost_domain.relay.traffic import check_message
from roost_domain.relay.values import Json
from roost_platform.repository import Cause, Origin


def destination_of(contract: Contract, role: str, message: Parsed) -> str:
    """Data is stored at its receiver's node, and is dropped here if that may not have it. All else goes to the home."""
    if message.body.kind != link_pb2.DATA:
        return contract.home
    check_message(contract, role, message)
    return contract.parties[message.body.receiver].node


class Destination:
    def __init__(self, engine: Engine, peers: Peers) -> None:
        self._engine = engine
        self._kept = engine.office.storage.kept
        self._announcer = Announcer(self._kept.bus, engine.office.background)
        self._backlogs = Backlogs(engine.book, peers)

    async def take(self, live: Live, role: str, message: Parsed, key: SessionKey) -> None:
        """Straight after `destination_of` has named this node. `role` is the sender's."""
        match message.body.kind:
            case link_pb2.DATA:
                await self._pass_on(live, role, message, key)
            case link_pb2.INPUT:
                await self._step(live, role, message, key)
            case link_pb2.STATE:
                await states.publish(self._kept, live, role, message, key)
            case _:
                raise DropError("malformed", "only a node sends notices")

    async def _pass_on(self, live: Live, role: str, message: Parsed, key: SessionKey) -> None:
        body = message.body
        is_new = await live.inboxes[body.receiver].put(message, key)
        self._engine.book.wake(live.contract.parties[body.receiver].member)
        if not is_new:
            raise DropError("replayed", "a message with its span_id is stored already")
        await self._announcer.add(message, role)

    async def _step(self, live: Live, role: str, message: Parsed, key: SessionKey) -> None:
        body, counted = message.body, live.contract
        left = await self._backlogs.count(counted, role) if message.payload().get("type") == "complete" else 0

        def make(contract: Contract, now: int) -> Json:
            if live.last_inputs.get(body.sender) == body.span_id:
                raise DropError("replayed", "an input with its span_id has been taken")
            message.check_time(key, now)  # At the time that the record will give.
            given = input_from(contract, message, key, now)
            if given["type"] == "complete":
                hold_back(live, role, left, counted)
            if given["type"] == "error":  # Whatever the module makes of it, the party starts again at what failed.
                live.inboxes[role].connect(None)
            return given

        origin = Origin(body.session_id.hex(), body.causality_id.hex()) if body.causality_id else None
        try:
            await self._engine.step(
                body.contract_id, make, Cause(f"agent:{body.sender}", False, origin), (message, key)
            )
            live.last_inputs[body.sender] = body.span_id if not live.is_local(role) else b""
        except ConflictError as error:
            raise DropError(
                "session_ended" if error.code == "contract_ended" else "refused", error.message[:200]
            ) from None
