"""What edge nodes ask of the bootstrap node: admissions, and approvals, which live in the shared log."""

from roost_contracts.contracts.homes import ContractOrder
from roost_contracts.contracts.reviews import LogReviews
from roost_contracts.hub.calls import AdmitCall, DecideCall, Held, ReviewCall, Verdict
from roost_contracts.hub.edges import Edges
from roost_contracts.node import Base
from roost_contracts.peers import Done
from roost_contracts.storage import SERVICE
from roost_domain.errors import ForbiddenError
from roost_domain.relay.contract import home_of
from roost_platform.auth import Tokens

_AWAITED = 20_000


class Desk:
    def __init__(self, base: Base, edges: Edges, reviews: LogReviews, tokens: Tokens) -> None:
        self._peers = base.peers
        self._roster = base.roster
        self._background = base.background
        self._edges = edges
        self._reviews = reviews
        self._tokens = tokens
        self._awaited: dict[str, str] = {}
        """The contract of each approval that an edge node waits for."""

    def start(self) -> None:
        self._reviews.on_change.append(self._approval_changed)
        self._peers.answer("admit", AdmitCall, self._admit)
        self._peers.answer("review", ReviewCall, self._review)
        self._peers.answer("decide", DecideCall, self._decide)
        self._peers.answer("held", Done, self._held)

    async def _admit(self, node: str, call: AdmitCall) -> None:
        self._peers.require(node, call.key[0])
        grant = await self._tokens.authenticate(call.token)
        grant.require("write", call.key[0])
        await self._roster.admit(call.key, call.admission, grant, node)

    async def _review(self, node: str, call: ReviewCall) -> Verdict:
        contract, cause = call.contract, SERVICE.after(call.origin)
        self._peers.require(node, contract.proposal.atespace)
        is_its_own = home_of(contract.id) == node and call.review.approval_id.startswith(f"review-{contract.id[-20:]}-")
        if not (is_its_own and contract.is_well_formed and call.origin.session_id == contract.proposal.session_id):
            raise ForbiddenError(f"node {node} is not the home of that review")
        if call.withdraw:
            await self._reviews.withdraw(contract, call.review, cause)
            return Verdict()
        self._awaited[call.review.approval_id] = contract.id
        if len(self._awaited) > _AWAITED:
            del self._awaited[next(iter(self._awaited))]
        if (decided := await self._reviews.look(contract, call.review, cause)) is None:
            return Verdict()
        self._awaited.pop(call.review.approval_id, None)
        return Verdict(input=decided[0], origin=decided[1].event)

    def _approval_changed(self, approval: str) -> None:
        if id := self._awaited.get(approval):
            self._background.spawn(self._peers.tell(home_of(id) or "", "order", ContractOrder(id=id, action="look")))

    async def _decide(self, node: str, call: DecideCall) -> None:
        self._peers.require(node, call.atespace)
        grant = await self._tokens.authenticate(call.token)
        grant.require("approve", call.atespace)
        await self._reviews.decide(
            (call.atespace, call.approval_id), grant.name, approved=call.approved, reason=call.reason
        )

    async def _held(self, node: str, _: Done) -> Held:
        copy = self._edges.copy_of(node)
        last = await copy.last(f"{copy.prefix}.>")
        return Held(sequence=last.source_sequence if last else 0)
