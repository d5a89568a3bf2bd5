"""Usage and budgets. The caller has been authorised."""

from collections.abc import Sequence
from typing import Annotated, Any

from pydantic import AfterValidator

from roost_api.resources import selected
from roost_domain.errors import InvalidError
from roost_domain.resources import Name, check_label_key, check_label_value
from roost_domain.selectors import Selector
from roost_domain.spending.resources import AtespaceBudget, UsageSum, render_cap
from roost_domain.tasks.facts import Usage
from roost_domain.tasks.spec import Budget
from roost_platform.accounts import Accounts
from roost_platform.reads import Listing, Page, Paging, Reads
from roost_platform.repository import Cause

_SUMS = ", ".join(["'tasks', count(*)", *(f"'{column}', sum({column})" for column in Usage.model_fields)])
_LabelValue = Annotated[str, AfterValidator(check_label_value)]


def _sums(names: str, order: dict[str, Any], table: str = "usage") -> Listing[UsageSum]:
    return Listing(UsageSum, f"json_build_object({names}, {_SUMS})", table, order, grouped=True)


_LISTINGS = {
    "task": _sums("'atespace', atespace, 'task', name", {"atespace": Name, "name": Name}),
    "atespace": _sums("'atespace', atespace", {"atespace": Name}),
}


class UsageDesk:
    def __init__(self, accounts: Accounts, reads: Reads) -> None:
        self._accounts = accounts
        self._reads = reads

    async def sums(self, atespaces: Sequence[str], selector: Selector, by: str, paging: Paging) -> Page[UsageSum]:
        rows = selected(atespaces, selector).require("requests > 0")
        if by in _LISTINGS:
            return await self._reads.page(_LISTINGS[by], rows, paging)
        rows.parameters.append(_label_key(by))
        value = f"""coalesce(labels ->> ${len(rows.parameters)}::text, '') COLLATE "C" """
        listing = _sums("'label', label", {"label": _LabelValue}, f"usage, LATERAL (SELECT {value} AS label) AS chosen")
        return await self._reads.page(listing, rows, paging)

    async def cap(self, atespace: str) -> AtespaceBudget:
        return render_cap(atespace, await self._accounts.cap(atespace))

    async def set_cap(self, atespace: str, limit: Budget, principal: str) -> AtespaceBudget:
        return render_cap(atespace, await self._accounts.set_cap(atespace, limit, Cause.user(principal)))


def _label_key(by: str) -> str:
    if not by.startswith("label:"):
        raise InvalidError(f"usage cannot be summed by {by[:80]!r}; use task, atespace or label:KEY, as in label:team")
    try:
        return check_label_key(by.removeprefix("label:"))
    except ValueError as error:
        raise InvalidError(str(error)) from None
