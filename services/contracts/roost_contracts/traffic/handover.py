"""An envelope on its way from its sender's node to the node that must store or judge it.

The sender gets its receipt only once that node has answered, so nothing is lost in between. That node checks it anew.
"""

from roost_contracts.contracts.book import Book
from roost_contracts.contracts.live import Live
from roost_contracts.peers import Peers
from roost_contracts.storage import now_ms
from roost_contracts.traffic.destination import Destination, destination_of
from roost_domain.errors import ForbiddenError, InvalidError, UnavailableError
from roost_domain.events import Record
from roost_domain.relay import envelope
from roost_domain.relay.contract import home_of
from roost_domain.relay.envelope import DropError, Parsed
from roost_domain.relay.identity import Credential, SessionKey, from_base64, to_base64
from roost_domain.relay.judging import role_of_sender


class _Handed(Record):
    envelope: str
    length: int
    """Of the contract, as the sender's node has it."""
    credential: Credential | None = None


class _Taken(Record):
    needs_credential: bool = False


class Handover:
    def __init__(self, book: Book, peers: Peers, destination: Destination) -> None:
        self._book = book
        self._peers = peers
        self._destination = destination
        peers.answer("envelope", _Handed, self._receive)

    async def send(self, node: str, live: Live, message: Parsed, key: SessionKey) -> None:
        handed = _Handed(envelope=to_base64(message.raw), length=live.contract.length)
        try:
            if (await self._peers.call(node, "envelope", handed, _Taken)).needs_credential:
                await self._peers.call(
                    node, "envelope", handed.model_copy(update={"credential": key.credential}), _Taken
                )
        except (ForbiddenError, InvalidError) as error:
            raise UnavailableError(f"node {node} refuses it: {error}") from None

    async def _receive(self, peer: str, handed: _Handed) -> _Taken:
        office, message = self._book.office, None
        try:
            message = envelope.parse(from_base64(handed.envelope))
            try:
                key = await office.roster.keys.find(message.body.key_id)
            except DropError:
                if handed.credential is None:
                    return _Taken(needs_credential=True)
                key = office.roster.keys.learn(handed.credential, message.body.key_id)
            await self._take(peer, message, key, handed.length)
        except DropError as error:
            office.drops.add(error, message.body if message else None)
        except ValueError:
            office.drops.add(DropError("malformed", f"node {peer} sent what is not base64"))
        return _Taken()

    async def _take(self, peer: str, message: Parsed, key: SessionKey, length: int) -> None:
        message.check_signature(key)
        if self._book.office.roster.is_revoked(key.fingerprint):
            raise DropError("revoked", "its long-term key has been revoked")
        message.check_time(key, now_ms())
        live = self._book.live.get(message.body.contract_id)
        if live is None and home_of(message.body.contract_id) == self._peers.name:
            raise DropError("session_ended", "the contract has ended")
        if live is None or live.contract.length < length:
            raise UnavailableError("this node has not heard the latest of the contract")
        role = role_of_sender(live.contract, message, key)
        if live.contract.parties[role].node != peer:
            raise DropError("wrong_sender", f"it came from node {peer}, which is not its sender's")
        if destination_of(live.contract, role, message) != self._peers.name or self._book.office.is_stopped():
            raise UnavailableError("it is for another node now, or this one is cut off")
        await self._destination.take(live, role, message, key)
