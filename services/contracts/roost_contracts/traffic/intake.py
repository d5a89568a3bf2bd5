"""Every envelope from an agent comes through here, over a link or by HTTP. One that fails a check is dropped."""

import logging

from roost_contracts.contracts.engine import Engine
from roost_contracts.members.callers import may_speak_for
from roost_contracts.peers import Peers
from roost_contracts.storage import now_ms
from roost_contracts.traffic.destination import Destination, destination_of
from roost_contracts.traffic.handover import Handover
from roost_domain.errors import UnavailableError
from roost_domain.relay import envelope
from roost_domain.relay.contract import home_of
from roost_domain.relay.envelope import DropError, Parsed
from roost_domain.relay.identity import SessionKey
from roost_domain.relay.judging import role_of_sender
from roost_domain.relay.link_pb2 import INPUT, Receipt
from roost_domain.tokens import Grant

logger = logging.getLogger(__name__)


class Intake:
    def __init__(self, engine: Engine, peers: Peers) -> None:
        self._node = peers.name
        self._engine = engine
        self._roster = engine.office.roster
        self._destination = Destination(engine, peers)
        self._handover = Handover(engine.book, peers, self._destination)

    async def take(self, raw: bytes, grant: Grant, linked_as: str | None = None) -> Receipt | None:
        """None if it is no envelope at all. A receipt says nothing of whether it was dropped."""
        message, is_busy = None, False
        try:
            message = envelope.parse(raw)
            await self._take(message, await self._authenticate(message, grant, linked_as))
        except DropError as error:
            self._engine.office.drops.add(error, message.body if message else None, linked_as or "")
        except UnavailableError as error:
            logger.debug("an envelope must come again: %s", error)
            is_busy = True
        return Receipt(nonce=message.body.token.nonce, busy=is_busy) if message else None

    async def _authenticate(self, message: Parsed, grant: Grant, linked_as: str | None) -> SessionKey:
        if not message.signature:
            raise DropError("unsigned", "it has no signature")
        key = await self._roster.keys.find(message.body.key_id)
        message.check_signature(key)
        if not may_speak_for(grant, self._roster.holder_of(key), self._node) or linked_as not in (None, key.member):
            raise DropError("wrong_sender", f"it came from {linked_as or grant.name}, who cannot speak for its sender")
        message.check_time(key, now_ms())
        return key

    async def _take(self, message: Parsed, key: SessionKey) -> None:
        body = message.body
        live = self._engine.live.get(body.contract_id)
        if live is None:
            if home_of(body.contract_id) and (await self._engine.log.load((body.contract_id,))).state:
                raise DropError("session_ended", "the contract has ended")
            raise DropError("no_contract", "there is no such contract")
        if live.contract.role_of(body.sender) is None:
            raise DropError("not_a_party", "the sender is no party to the contract")
        async with live.order_of(body.sender).turn(body.sequence):
            role = role_of_sender(live.contract, message, key)
            if self._engine.office.is_stopped() or not live.is_local(role):
                raise UnavailableError("this node is cut off, or the contract has the sender on another")
            if (node := destination_of(live.contract, role, message)) == self._node:
                await self._destination.take(live, role, message, key)
            else:
                await self._handover.send(node, live, message, key)
                if body.kind == INPUT and message.payload().get("type") == "error":
                    live.inboxes[role].connect(None)
                    self._engine.book.publish(live)
