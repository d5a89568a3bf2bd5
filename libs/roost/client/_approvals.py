"""Approvals. Deciding needs the approve role; it is safe to repeat, and any other second decision is a conflict."""

from roost.client._base import BaseClient
from roost.client._http import decode
from roost_domain.approvals.resource import ApprovalResource
from roost_domain.errors import InvalidError
from roost_domain.events import Event

_APPROVALS = "approvals"


class ApprovalCalls(BaseClient):
    async def get_approval(self, id: str, *, atespace: str | None = None) -> ApprovalResource:
        return await self._get(ApprovalResource, _APPROVALS, id, atespace)

    async def list_approvals(
        self, *, all: bool = False, task: str | None = None, atespace: str | None = None, all_atespaces: bool = False
    ) -> list[ApprovalResource]:
        """The pending ones, or `all`, oldest first. With `task`, those that it has asked for or waits for."""
        if task is not None and all_atespaces:
            raise InvalidError("a task belongs to one atespace; pass atespace in place of all_atespaces")
        return await self._list(
            ApprovalResource, _APPROVALS, atespace, all_atespaces, {"all": all or None, "task": task}
        )

    async def list_approval_events(
        self, id: str, *, limit: int | None = None, atespace: str | None = None
    ) -> list[Event]:
        """Newest first."""
        return await self._events(_APPROVALS, id, limit, atespace)

    async def approve(
        self, id: str, *, reason: str = "", tokens: int | None = None, atespace: str | None = None
    ) -> ApprovalResource:
        """`tokens` is how many to add, if a spent budget asks."""
        path, body = self._path(_APPROVALS, id, atespace) + "/approve", {"reason": reason, "tokens": tokens}
        return decode(ApprovalResource, await self._http.call("POST", path, json=body))

    async def deny(self, id: str, *, reason: str = "", atespace: str | None = None) -> ApprovalResource:
        path = self._path(_APPROVALS, id, atespace) + "/deny"
        return decode(ApprovalResource, await self._http.call("POST", path, json={"reason": reason}))
