"""Model usage, and the cap on an atespace."""

from roost import _wire
from roost.client._base import BaseClient
from roost.client._http import decode
from roost_domain.spending.resources import AtespaceBudget, UsageSum


class UsageCalls(BaseClient):
    async def list_usage(
        self, *, by: str = "task", selector: str | None = None, atespace: str | None = None, all_atespaces: bool = False
    ) -> list[UsageSum]:
        """Sums by `task`, `atespace` or `label:KEY`. Deleted tasks count."""
        return await self._list(UsageSum, "usage", atespace, all_atespaces, {"by": by, "labelSelector": selector})

    async def get_budget(self, *, atespace: str | None = None) -> AtespaceBudget:
        path = _wire.resource_path("budget", self._scope(atespace))
        return decode(AtespaceBudget, await self._http.call("GET", path))

    async def set_budget(
        self, *, tokens: int | None = None, requests: int | None = None, atespace: str | None = None
    ) -> AtespaceBudget:
        """Replaces the atespace's cap; with neither number, removes it. Needs the admin role."""
        path, limit = _wire.resource_path("budget", self._scope(atespace)), {"tokens": tokens, "requests": requests}
        return decode(AtespaceBudget, await self._http.call("PUT", path, json=limit))
