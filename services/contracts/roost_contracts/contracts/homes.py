"""Reading and commanding a contract from any node. Commands go to its home. Reads do too, while that is in reach."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress
from typing import Literal

from roost_contracts.contracts import records
from roost_contracts.contracts.engine import Engine, no_such_contract
from roost_contracts.contracts.replicas import ContractRef, Replica
from roost_contracts.contracts.reviews import question
from roost_contracts.peers import Done, Peers
from roost_contracts.storage import uninterrupted
from roost_contracts.traffic.states import published
from roost_domain.errors import InvalidError, NotFoundError, UnavailableError
from roost_domain.events import Event, Record
from roost_domain.relay.contract import Contract, Review, home_of
from roost_domain.relay.history import History
from roost_domain.relay.identity import HUB
from roost_domain.relay.resources import ExternalEvent, Reason, SharedStates
from roost_domain.relay.values import Json
from roost_platform.reads import Page, Paging
from roost_platform.repository import Cause

_POLL_SECONDS = 0.2


class ContractOrder(Record):
    """The node that sends it has authorised `by`."""

    id: str
    action: Literal["cancel", "review", "look"]
    by: str = ""
    reason: Reason = ""
    review: ExternalEvent | None = None


class _MessagesQuery(Record):
    id: str
    atespace: str
    session_id: str
    paging: Paging


class Homes:
    def __init__(self, engine: Engine, peers: Peers) -> None:
        self._engine = engine
        self._peers = peers
        self._storage = engine.office.storage
        peers.answer("contract", ContractRef, self._own)
        peers.answer("order", ContractOrder, self._obey)
        peers.answer("states", ContractRef, self._states)
        peers.answer("history", ContractRef, self._history)
        peers.answer("messages", _MessagesQuery, self._messages)
        if peers.name == HUB:
            peers.answer("copy", ContractRef, self._copy)

    async def load(self, id: str) -> Contract:
        """If its home cannot say, then as this node last heard, or as the shared log has it."""
        if (home := home_of(id)) is None:
            raise no_such_contract(id)
        try:
            return (await self._peers.call(home, "contract", ContractRef(id=id), Replica)).contract
        except (UnavailableError, NotFoundError) as error:
            if isinstance(error, UnavailableError) and (live := self._engine.live.get(id)):
                return live.contract
            if home != HUB:
                with suppress(NotFoundError):  # Its home may have purged it, so only the hub can deny it.
                    return (await self._peers.call(HUB, "copy", ContractRef(id=id), Replica)).contract
            raise (error if home in self._peers.scopes else no_such_contract(id)) from None

    async def follow(self, contract: Contract) -> AsyncGenerator[Contract]:
        """It, and each later state until its end. Away from its home, changes can be merged."""
        yield contract
        if contract.is_open and home_of(contract.id) == self._peers.name:
            head = await self._engine.load(contract.id)
            async with aclosing(self._engine.log.follow((contract.id,), head)) as heads:
                while True:
                    if head.state and head.state.length > contract.length:
                        yield (contract := head.state)
                    if not contract.is_open:
                        return
                    head = await anext(heads)
        while contract.is_open:
            await asyncio.sleep(_POLL_SECONDS)
            with suppress(UnavailableError):
                if (latest := await self.load(contract.id)).length > contract.length:
                    yield (contract := latest)

    async def order(self, order: ContractOrder) -> None:
        await self._peers.call(home_of(order.id) or "", "order", order, Done)

    async def states(self, contract: Contract) -> SharedStates:
        if not contract.is_open:
            return SharedStates(items=[])
        return await self._peers.call(home_of(contract.id) or "", "states", ContractRef(id=contract.id), SharedStates)

    async def history(self, id: str) -> History:
        home = home_of(id) or ""
        try:
            return await self._peers.call(home, "history", ContractRef(id=id), History, timeout=60)
        except (UnavailableError, NotFoundError):
            if home == HUB:
                raise
            return await self._peers.call(HUB, "history", ContractRef(id=id), History, timeout=60)

    async def messages(self, contract: Contract, paging: Paging) -> Page[Event]:
        """Each node has those that its parties were sent. A page's token names the node, and a place there."""
        nodes = sorted(contract.nodes_ever)
        node, _, after = (paging.page_token or f"{nodes[0]}:").partition(":")
        if node not in nodes:
            raise InvalidError("pageToken does not belong to this list; pass its nextPageToken unchanged")
        proposal, there = contract.proposal, paging.model_copy(update={"page_token": after})
        query = _MessagesQuery(id=contract.id, atespace=proposal.atespace, session_id=proposal.session_id, paging=there)
        page = await self._peers.call(node, "messages", query, Page[Event])
        later = (
            [f"{node}:{page.next_page_token}"]
            if page.next_page_token
            else [f"{each}:" for each in nodes if each > node]
        )
        return Page(items=page.items, next_page_token=later[0] if later else None)

    async def _own(self, peer: str, ref: ContractRef) -> Replica:
        head = await self._engine.load(ref.id)
        assert head.state is not None
        self._check(peer, head.state)
        return Replica(contract=head.state, span_id=head.events[-1].span_id)

    async def _copy(self, peer: str, ref: ContractRef) -> Replica:
        contract, events = await records.from_copy(self._storage.shared, ref.id)
        self._check(peer, contract)
        return Replica(contract=contract, span_id=events[-1].span_id)

    def _check(self, peer: str, contract: Contract) -> None:
        if peer != self._peers.name and not self._peers.serves(peer, contract.proposal.atespace):
            raise no_such_contract(contract.id)

    async def _obey(self, peer: str, order: ContractOrder) -> None:
        engine, contract = self._engine, (await self._own(peer, ContractRef(id=order.id))).contract
        if order.action == "cancel":
            await engine.cancel(order.id, order.reason, Cause.user(order.by))
        elif order.action == "review" and (event := order.review):

            def ask(contract: Contract, now: int) -> Json:
                said = {"reviewer": event.reviewer_id, "reason": event.reason, "details": event.details}
                review = Review.model_validate(said | {"approval_id": "", "deadline": now + event.timeout_ms})
                question(contract, review)  # Checks it.
                return said | {"type": "review_required", "by": order.by, "timeout_ms": event.timeout_ms}

            await uninterrupted(engine.step(order.id, ask, Cause.user(order.by)))
        elif live := engine.live.get(contract.id):
            await uninterrupted(engine.tend(live))

    async def _states(self, peer: str, ref: ContractRef) -> SharedStates:
        return SharedStates(items=await published(self._storage.kept, (await self._own(peer, ref)).contract))

    async def _history(self, peer: str, ref: ContractRef) -> History:
        if self._peers.name == HUB and home_of(ref.id) != HUB:
            contract, events = await records.from_copy(self._storage.shared, ref.id)
        else:
            contract, events = await records.from_home(self._engine, ref.id)
        self._check(peer, contract)
        return await records.export(self._engine, contract, events)

    async def _messages(self, peer: str, query: _MessagesQuery) -> Page[Event]:
        if peer != self._peers.name:
            self._peers.require(peer, query.atespace)
        page = await records.messages_of(self._storage.frames, query.session_id, query.id, query.paging)
        if not all(each.principal.startswith(f"agent:{query.atespace}/") for each in page.items):
            raise no_such_contract(query.id)
        return page
