"""A contract on the nodes of its parties. Its home sends them its state, and each stores the latest that it has had.

A push can be missed, so whenever a node comes back, each side looks at all that the two share.
"""

import asyncio
import logging
from contextlib import suppress
from typing import Literal
from weakref import WeakValueDictionary

from roost_contracts.catalog.modules import Modules
from roost_contracts.contracts.book import Book
from roost_contracts.contracts.live import Live
from roost_contracts.peers import Done, Peers
from roost_contracts.storage import each_of
from roost_domain.errors import ForbiddenError, NotFoundError, RoostError, UnavailableError
from roost_domain.events import Record
from roost_domain.relay.contract import Contract, home_of
from roost_platform.background import persistently
from roost_platform.feed import scan

logger = logging.getLogger(__name__)
MAX_REPLICAS = 20_000
_RETRY_SECONDS, _RECHECK_SECONDS = 0.3, 60


class Replica(Record):
    """Stored under `replica.<contract>`."""

    format: Literal[1] = 1
    contract: Contract
    span_id: str


class ContractRef(Record):
    id: str


class Replicas:
    def __init__(self, book: Book, peers: Peers, modules: Modules) -> None:
        self._book = book
        self._peers = peers
        self._modules = modules
        self._kept = book.office.storage.kept
        self._background = book.office.background
        self._turns: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    async def start(self) -> None:
        self._book.on_show.append(self._push_soon)
        subjects: set[str] = set()
        await persistently(
            lambda: scan(self._kept, f"{self._kept.prefix}.replica.*", lambda each, *_: subjects.add(each))
        )

        async def restore(subject: str) -> None:
            if stored := await persistently(lambda: self._kept.last(subject)):
                replica = Replica.model_validate_json(stored.data)
                self._book.show(await persistently(lambda: self._open(replica)))

        await each_of([restore(each) for each in subjects])
        self._peers.answer("replica", Replica, self._take)
        self._peers.on_change.append(self._peer_changed)
        for live in self._book.live.values():
            self._push_soon(live)
        self._background.every(_RECHECK_SECONDS, self._pull)

    def _peer_changed(self, node: str, is_reachable: bool) -> None:
        if is_reachable:
            for live in self._book.live.values():
                live.pushed.pop(node, None)
                self._push_soon(live)
            self._background.spawn(self._pull(node))

    def _push_soon(self, live: Live) -> None:
        if live.is_home:
            for node in live.contract.nodes_ever - {self._peers.name} - live.pushing:
                if live.pushed.get(node, 0) < live.contract.length:
                    live.pushing.add(node)
                    self._background.spawn(self._push(live, node))

    async def _push(self, live: Live, node: str) -> None:
        try:
            while live.pushed.get(node, 0) < (contract := live.contract).length and self._peers.is_reachable(node):
                try:
                    await self._peers.call(node, "replica", Replica(contract=contract, span_id=live.span_id), Done)
                    live.pushed[node] = contract.length
                except UnavailableError:
                    await asyncio.sleep(_RETRY_SECONDS)
        except RoostError as error:
            logger.warning("node %s refuses contract %s: %s", node, live.contract.id, error)
        finally:
            live.pushing.discard(node)

    async def _pull(self, node: str | None = None) -> None:
        for id, live in list(self._book.live.items()):
            if not live.is_home and node in (None, home := home_of(id) or ""):
                with suppress(UnavailableError, ForbiddenError):  # One must not keep the rest from being looked at.
                    try:
                        latest = await self._peers.call(home, "contract", ContractRef(id=id), Replica)
                    except NotFoundError:
                        latest = _given_up(live)
                    await self._take(home, latest, may_be_new=False)

    async def _take(self, home: str, replica: Replica, *, may_be_new: bool = True) -> None:
        contract = replica.contract
        self._peers.require(home, contract.proposal.atespace)
        if home_of(contract.id) != home or not contract.is_well_formed:
            raise ForbiddenError(f"node {home} is not the home of such a contract")
        is_wanted = contract.is_open and self._peers.name in contract.nodes
        subject = f"{self._kept.prefix}.replica.{contract.id}"
        async with self._turns.setdefault(contract.id, asyncio.Lock()):
            live = self._book.live.get(contract.id)
            if live.contract.length >= contract.length if live else not (is_wanted and may_be_new):
                return
            if live is None and len(self._book.live) >= MAX_REPLICAS:
                raise UnavailableError(f"node {self._peers.name} has {MAX_REPLICAS} open contracts")
            # Before any party here is asked, so that none agrees to a fallback that its node cannot run.
            if live is None and contract.proposal.fallback_module:
                await self._modules.compiled(contract.proposal.fallback_module, home)
            if is_wanted:
                await self._kept.append(subject, replica.as_bytes(), {})
            else:
                await self._kept.purge(subject)
            live = live or await self._open(replica)
            live.move_to(contract, replica.span_id)
            self._book.show(live)

    async def _open(self, replica: Replica) -> Live:
        live = Live(self._book.office, replica.contract, replica.span_id)
        await live.restore()
        self._book.live[replica.contract.id] = live
        return live


def _given_up(live: Live) -> Replica:
    """Its home has purged it, and so it had ended."""
    ended = {"phase": "TERMINATED", "outcome": "failed", "reason": "it ended while its home was out of reach"}
    standing = live.contract.standing.model_copy(update=ended)
    contract = live.contract.model_copy(update={"standing": standing, "length": live.contract.length + 1})
    return Replica(contract=contract, span_id=live.span_id)
