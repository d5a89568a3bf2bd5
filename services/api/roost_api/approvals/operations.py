"""Reading and deciding approvals. The caller has been authorised."""

from collections.abc import Sequence
from typing import Annotated

from pydantic import Field

from roost_api.resources import events_of
from roost_domain.approvals import APPROVAL
from roost_domain.approvals.commands import Decide, existing
from roost_domain.approvals.resource import ApprovalResource, render_approval
from roost_domain.events import Event
from roost_domain.resources import Name
from roost_platform.reads import Listing, Page, Paging, Reads, within
from roost_platform.repository import Cause, Key, Repository
from roost_platform.streams import Stream

_ORDER = {"atespace": Name, "asked_micros": Annotated[int, Field(ge=0, lt=2**63)], "name": Name}
_APPROVALS = Listing(ApprovalResource, "resource", "approvals", _ORDER)


class ApprovalDesk:
    def __init__(self, log: Stream, reads: Reads) -> None:
        self._repository = Repository(log, APPROVAL)
        self._reads = reads

    async def get(self, key: Key) -> ApprovalResource:
        return render_approval(existing(key, (await self._repository.load(key)).state))

    async def page(
        self, atespaces: Sequence[str], paging: Paging, *, decided_too: bool, task_id: str | None = None
    ) -> Page[ApprovalResource]:
        rows = within(atespaces)
        if not decided_too:
            rows.require("pending")
        if task_id:
            rows.require("{} = ANY(waiter_ids || asker_id)", task_id)
        return await self._reads.page(_APPROVALS, rows, paging)

    async def events(self, key: Key, paging: Paging) -> Page[Event]:
        head = await self._repository.load(key)
        existing(key, head.state)
        return await events_of(self._reads, head, paging)

    async def decide(self, decision: Decide) -> ApprovalResource:
        outcome = await self._repository.execute(tuple(decision.key), decision, Cause.answer(decision.by))
        return render_approval(existing(decision.key, outcome.head.state))
