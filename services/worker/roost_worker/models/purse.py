"""What a task may still spend, and the record of what it has spent.

A charge goes on until it is in the log, whatever becomes of its call or its sandbox. A task's next call, and its
checkpoint, wait for it.
"""

import asyncio
import secrets
from contextlib import suppress
from functools import partial
from itertools import count
from weakref import WeakValueDictionary

from roost_domain.errors import RoostError
from roost_domain.spending.account import Account, AccountCharged, ApplyDecision, Charge, cap_key, payer_key
from roost_domain.tasks.facts import TaskRef, Usage, UsageRecorded
from roost_domain.tasks.reports import FencedError, Note
from roost_platform.accounts import Accounts, payer_of
from roost_platform.background import Background, persistently
from roost_platform.repository import Cause, Key
from roost_worker.guests.stay import Stay
from roost_worker.metadata.asking import Asker


class BudgetSpentError(RoostError):
    status = 402
    code = "budget_spent"


class Bookkeeper:
    """Writes one worker's charges. Those to one account go in order, so that a number tells a repeated one."""

    def __init__(self, accounts: Accounts, background: Background) -> None:
        self.accounts = accounts
        self.background = background
        self._writer = secrets.token_hex(8)
        self._numbers = count(1)
        self._turns: WeakValueDictionary[Key, asyncio.Lock] = WeakValueDictionary()

    async def charge(self, key: Key, task: TaskRef, usage: Usage, cause: Cause) -> None:
        async with self._turns.setdefault(key, asyncio.Lock()):
            charge = AccountCharged(writer=self._writer, number=next(self._numbers), task=task, usage=usage)
            await persistently(partial(self.accounts.repository.execute, key, Charge(charge), cause))


class Purse:
    def __init__(self, stay: Stay, books: Bookkeeper, approval_seconds: float) -> None:
        self._stay = stay
        self._books = books
        self._approval_seconds = approval_seconds
        self._charges: set[asyncio.Task[None]] = set()
        self._reporting = asyncio.Lock()

    def charge(self, usage: Usage) -> None:
        charging = self._books.background.spawn(self._charge(usage))
        self._charges.add(charging)
        charging.add_done_callback(self._charges.discard)

    async def settle(self, at_most: float | None = None) -> None:
        if self._charges:
            await asyncio.wait(self._charges, timeout=at_most)

    async def admit(self) -> None:
        """Returns once both accounts have something left. Raises BudgetSpentError if more has been refused."""
        accounts = self._books.accounts
        while True:
            await self.settle()
            task, cause = self._stay.state, self._stay.tenure.cause
            payer = payer_of(task)
            own = await persistently(partial(accounts.drawn_on_by, task, cause))
            cap = await persistently(partial(accounts.cap, task.atespace))
            # A cap that has been refused comes first: approving the task's budget would then be in vain.
            if cap and cap.shortfall and (cap.refusal or not (own and own.shortfall)):
                fix = f"an admin can raise it with `ax budget -a {task.atespace}`"
                await self._ask(cap_key(task.atespace), cap, f"atespace {task.atespace}", fix)
            elif own and own.shortfall:
                fix = "the task is gone, so it is final" if own.final else "raise its spec.budget to go on"
                await self._ask(payer_key(task.atespace, payer), own, f"task {payer.name}", fix)
            else:
                return

    async def _ask(self, key: Key, account: Account, owner: str, fix: str) -> None:
        if account.refusal:
            raise BudgetSpentError(
                f"the budget of {owner} is spent ({account.shortfall}), and {account.refusal}; {fix}"
            )
        details = {
            "budget": account.limit.to_json(),
            "allowed": account.allowance.to_json(),
            "spent": {"tokens": account.tokens, "requests": account.spent.requests},
        }
        action = f"raise the budget of {owner}, which has used {account.shortfall}"
        approval = await self._stay.attendant(Asker).ask(account.approval_id, action, details, self._approval_seconds)
        repository = self._books.accounts.repository
        await persistently(partial(repository.execute, key, ApplyDecision(approval), self._stay.tenure.cause))

    async def _charge(self, usage: Usage) -> None:
        task, cause = self._stay.state, self._stay.tenure.cause
        keys = payer_key(task.atespace, payer_of(task)), cap_key(task.atespace)
        spender = TaskRef(name=task.name, id=task.id)
        await asyncio.gather(self._report(usage), *(self._books.charge(key, spender, usage, cause) for key in keys))

    async def _report(self, usage: Usage) -> None:
        async with self._reporting:
            with suppress(FencedError):
                total = (self._stay.state.usage or Usage()) + usage
                await self._stay.tenure.report(Note(UsageRecorded(total=total)))
