"""A task asks a person, and may sleep until the answer.

The task is among the approval's waiters before it can sleep, and the controller wakes every waiter after the decision.
So it either reads the decision itself, or is woken for it. Everything but the wait counts as work, so that no other
wait of the task's puts it to sleep in between.
"""

import asyncio
import json
from collections.abc import Mapping
from contextlib import aclosing
from functools import partial
from typing import Any

from aiohttp import web

from roost_domain.approvals.commands import Ask, Question, Withdraw
from roost_domain.approvals.state import TASK_KIND, Approval, AskerRef
from roost_domain.events import Command
from roost_domain.tasks.commands import Wake
from roost_domain.tasks.facts import ApprovalAwaited, TaskRef
from roost_domain.tasks.reports import Note
from roost_domain.tasks.state import TaskState
from roost_platform.background import Nudge, persistently
from roost_platform.repository import Head, Repository
from roost_worker.bodies import read_request
from roost_worker.guests.stay import Attendant, Handler, Stay
from roost_worker.metadata.questions import ID_PREFIX, MAX_BODY_BYTES, Allowance, approval_id, parse_question

_HANG_UP_SECONDS = 10
"""How long a running guest has to repeat a call that was cut."""


class Asker(Attendant):
    def __init__(self, approvals: Repository[Approval], tasks: Repository[TaskState], stay: Stay) -> None:
        self._stay = stay
        self._approvals = approvals
        self._tasks = tasks
        self._me = TaskRef(name=stay.state.name, id=stay.state.id)
        self._allowance = Allowance(stay.notes, stay.state.id)
        self._calls: list[str] = []
        self._call_ended = Nudge()
        self._awaited: list[ApprovalAwaited] = []
        self._showing = asyncio.Lock()

    def routes(self) -> Mapping[str, Handler]:
        return {"approvals": self._serve}

    async def ask(self, id: str, action: str, details: dict[str, Any], seconds: float) -> Approval:
        """Creates the approval unless that id exists in the atespace, and returns once it is decided."""
        return await self._ask(id, Question(action, seconds, details))

    async def run(self) -> None:
        """Withdraw what the guest no longer waits for, so that nobody decides in vain."""
        if (shown := self._stay.state.pending_approval) and shown.id.startswith(ID_PREFIX):
            self._allowance.admit(shown.id, is_new=False)  # The sandbox that asked may have been lost.
        silent: dict[str, int] = {}
        while True:
            silent = {id: silent.get(id, 0) for id in self._allowance.open if id not in self._calls}
            if not silent:
                await self._call_ended.wait(None)
                continue
            await asyncio.sleep(1)
            is_running = self._stay.gate.is_open and self._stay.lease.valid
            for id in silent:
                silent[id] = silent[id] + 1 if is_running and id not in self._calls else 0
                if silent[id] >= _HANG_UP_SECONDS:
                    await self._execute(id, Withdraw("its asker stopped waiting", [self._me]))
                    self._allowance.close(id)

    async def _serve(self, request: web.BaseRequest, rest: str) -> web.Response:
        if request.method != "POST" or rest:
            raise web.HTTPMethodNotAllowed(
                request.method, ("POST",), text="POST to approvals, with a body of action=\n"
            )
        id = approval_id(self._me.id, request)
        self._calls.append(id)
        try:
            question = parse_question(await read_request(request, MAX_BODY_BYTES, "send a summary"))
            with self._stay.rest.working():
                known = await persistently(partial(self._approvals.load, (self._stay.state.atespace, id)))
                self._allowance.admit(id, is_new=known.state is None)
            approval = await self._ask(id, question)
            self._allowance.close(id)
        finally:
            self._calls.remove(id)
            self._call_ended()
        answer = {
            "id": id,
            "approved": approval.approved,
            "phase": approval.phase,
            "decidedBy": approval.decided_by,
            "reason": approval.reason,
        }
        return web.json_response(text=json.dumps(answer) + "\n", status=200 if approval.approved else 403)

    async def _ask(self, id: str, question: Question) -> Approval:
        rest, key = self._stay.rest, (self._stay.state.atespace, id)
        asker = AskerRef(kind=TASK_KIND, name=self._me.name, id=self._me.id)
        with rest.working():
            head = await self._execute(id, Ask(key, asker, question, self._me))
        assert head.state is not None
        approval = head.state
        if approval.pending:
            awaited = ApprovalAwaited(id=id, action=approval.action)
            self._awaited.append(awaited)
            try:
                await self._show()
                with rest.waiting():
                    async with aclosing(self._approvals.follow(key, head)) as heads:
                        while approval.pending:
                            approval = (await anext(heads)).state or approval
            finally:
                self._awaited.remove(awaited)
        await self._show(decided=id)
        return approval

    async def _execute(self, id: str, command: Command[Approval]) -> Head[Approval]:
        key, cause = (self._stay.state.atespace, id), self._stay.tenure.task_cause
        return (await persistently(partial(self._approvals.execute, key, command, cause))).head

    async def _show(self, decided: str | None = None) -> None:
        """Keep the task's `pendingApproval` at the first that it still waits for."""
        tenure = self._stay.tenure
        with self._stay.rest.working():
            async with self._showing:
                # The controller's Wake clears it too, but may have come before it was shown.
                if (shown := tenure.state.pending_approval) and shown.id == decided:
                    wake = Wake(self._me.id, approval=decided)
                    await persistently(partial(self._tasks.execute, tenure.state.key, wake, tenure.cause))
                if others := [each for each in self._awaited if each.id != decided]:
                    await tenure.report(Note(others[0]))
