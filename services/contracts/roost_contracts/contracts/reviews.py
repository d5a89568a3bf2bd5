"""A contract's review, as an approval in the shared log. Deciding it there is all that a reviewer does."""

from collections.abc import Callable, Sequence
from contextlib import AsyncExitStack
from datetime import datetime
from typing import Protocol

from nats.aio.msg import Msg

from roost_contracts.storage import SERVICE, now_ms
from roost_domain.approvals.commands import Ask, Decide, Question, Withdraw, expire
from roost_domain.approvals.state import APPROVAL, Approval, AskerRef
from roost_domain.events import Fact
from roost_domain.relay.contract import Contract, Review
from roost_domain.relay.resources import MAX_TIMEOUT_MS
from roost_domain.relay.values import Json
from roost_platform.repository import Cause, Repository
from roost_platform.streams import Stream, announced


def question(contract: Contract, review: Review) -> Question:
    action = f"let contract {contract.id} ({contract.proposal.intent.name}) go on"
    reason = review.reason.replace("\0", "")[:800]
    seconds = min(max(review.deadline - now_ms(), 1), MAX_TIMEOUT_MS) / 1000
    deciders = [review.reviewer] if review.reviewer else []
    return Question(f"{action}: {reason}" if reason else action, seconds, review.details, deciders)


class Reviews(Protocol):
    on_change: list[Callable[[str], object]]
    """Each hears an approval's id."""

    async def look(self, contract: Contract, review: Review, cause: Cause) -> tuple[Json, Cause] | None: ...

    async def withdraw(self, contract: Contract, review: Review, cause: Cause) -> None: ...


class LogReviews:
    """The bootstrap node's. An edge node asks it."""

    def __init__(self, log: Stream) -> None:
        self.on_change: list[Callable[[str], object]] = []
        self._approvals = Repository(log, APPROVAL)

    async def start(self, exits: AsyncExitStack) -> None:
        def hear(message: Msg) -> None:
            for tell in self.on_change:
                tell(message.subject.split(".")[5])

        log = self._approvals.log
        await exits.enter_async_context(log.bus.listening(announced(f"{log.prefix}.{APPROVAL.kind}.>"), hear))

    async def look(self, contract: Contract, review: Review, cause: Cause) -> tuple[Json, Cause] | None:
        """Asks, if that has not been done. Gives the input for the module, and its cause, once there is a decision."""
        key = contract.proposal.atespace, review.approval_id
        asker = AskerRef(kind="Contract", name=contract.id, id=contract.id)

        def ask_or_expire(approval: Approval | None, now: datetime) -> Sequence[Fact]:
            return expire(approval, now) if approval else Ask(key, asker, question(contract, review))(None, now)

        head = (await self._approvals.execute(key, ask_or_expire, cause)).head
        if head.state and head.state.asker != asker:  # A task chooses its approvals' ids, and their deciders.
            taken = {"approved": False, "expired": False, "by": SERVICE.principal, "approval_id": review.approval_id}
            return taken | {"type": "review_decided", "reason": "another asker had taken its approval's id"}, cause
        if head.state is None or head.state.pending:
            return None
        approval = head.state
        decision = {
            "approved": bool(approval.approved),
            "expired": approval.phase == "Expired",
            "by": approval.decided_by or "",
        }
        given = decision | {"type": "review_decided", "approval_id": approval.id, "reason": approval.reason[:1024]}
        return given, SERVICE.after(head.origin)

    async def decide(self, key: tuple[str, str], by: str, *, approved: bool, reason: str) -> None:
        await self._approvals.execute(key, Decide(key, by, approved, reason), Cause.answer(by))

    async def withdraw(self, contract: Contract, review: Review, cause: Cause) -> None:
        key = contract.proposal.atespace, review.approval_id
        await self._approvals.execute(key, Withdraw("its contract has ended", ()), cause)
