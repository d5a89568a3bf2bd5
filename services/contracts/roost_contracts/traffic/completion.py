"""An end discards the messages that wait, so a party's `complete` lets a pause pass, and gives the others time."""

import time

from roost_contracts.contracts.book import Book
from roost_contracts.contracts.live import Live
from roost_contracts.peers import Peers
from roost_domain.errors import UnavailableError
from roost_domain.events import Record
from roost_domain.relay.contract import Contract, home_of

COMPLETE_SECONDS = 30
"""How long it waits for the others, once they have stopped getting through their messages."""


class _Backlog(Record):
    id: str
    but: str
    count: int = 0


class Backlogs:
    def __init__(self, book: Book, peers: Peers) -> None:
        self._book = book
        self._peers = peers
        peers.answer("backlog", _Backlog, self._count_here)

    async def count(self, contract: Contract, but: str) -> int:
        """How many messages wait for the other roles, on any node. One out of reach counts as having one."""
        count, asked = 0, _Backlog(id=contract.id, but=but)
        for node in sorted(contract.nodes) * 2:  # Twice, since a message can move on while they are asked.
            try:
                count += (await self._peers.call(node, "backlog", asked, _Backlog)).count
            except UnavailableError:
                count += 1
        return count

    async def _count_here(self, peer: str, asked: _Backlog) -> _Backlog:
        live = self._book.live.get(asked.id)
        if live is None or peer != home_of(asked.id):
            return asked
        others = (each for role, each in live.inboxes.items() if role != asked.but and live.contract.has_agreed(role))
        return asked.model_copy(update={"count": sum(len(each.waiting) for each in others)})


def hold_back(live: Live, role: str, left: int, counted: Contract) -> None:
    """Raises UnavailableError for as long as the party must send it again. `left` is the backlog as of `counted`."""
    contract = live.contract
    if contract.established_at is None or role not in contract.consenting:
        return
    # A count that was taken during a pause leaves out the parties that had yet to agree again.
    if contract.phase != "ESTABLISHED" or contract.standing != counted.standing:
        live.completing = None
        raise UnavailableError("the contract is paused")
    if left:
        if live.completing is None or left < live.completing[0]:
            live.completing = left, time.monotonic()
        if time.monotonic() - live.completing[1] < COMPLETE_SECONDS:
            raise UnavailableError("other parties have messages waiting")
    live.completing = None
