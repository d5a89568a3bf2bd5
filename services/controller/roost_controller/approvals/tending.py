"""Does for an approval whatever its state calls for. It reads the log, so repeats and stale hints are harmless.

A commit wakes the waiters at once, without Postgres. The sweep finds what no commit announces, which is deadlines and
deleted askers, and whatever was dropped on the way.
"""

import asyncpg
from nats.aio.msg import Msg

from roost_controller.acting import CONTROLLER, in_batches, try_each
from roost_domain.approvals import APPROVAL
from roost_domain.approvals.commands import Withdraw, expire, finish_waking
from roost_domain.tasks.commands import Wake
from roost_domain.tasks.evolve import TASK
from roost_domain.tasks.facts import TaskRef
from roost_platform import telemetry
from roost_platform.postgres import transaction
from roost_platform.repository import Key, Repository
from roost_platform.streams import Stream

_DUE = "SELECT atespace, name FROM roost.approvals WHERE due_at <= now() ORDER BY due_at LIMIT 256"
_ORPHANED = """
    SELECT atespace, name FROM roost.approvals WHERE pending AND cardinality(waiter_ids) > 0
    AND NOT EXISTS (SELECT FROM roost.tasks WHERE id = ANY(waiter_ids) AND phase <> 'Terminating') LIMIT 256
"""


class Tender:
    def __init__(self, log: Stream, pool: asyncpg.Pool) -> None:
        self._approvals = Repository(log, APPROVAL)
        self._tasks = Repository(log, TASK)
        self._pool = pool

    async def on_commit(self, key: Key, message: Msg) -> None:
        await try_each("tend approval", self._tend, [key])
        await message.ack()

    async def sweep(self) -> None:
        async with transaction(self._pool) as connection:
            due, orphaned = await connection.fetch(_DUE), await connection.fetch(_ORPHANED)
        await try_each("tend approval", self._tend, [tuple(row) for row in due])
        await try_each("withdraw approval", self._withdraw, [tuple(row) for row in orphaned])

    async def _tend(self, key: Key) -> None:
        head = (await self._approvals.execute(key, expire, CONTROLLER)).head
        approval = head.state
        if approval is None or approval.pending or not approval.waiters:
            return

        async def wake(task: TaskRef) -> None:
            command = Wake(task.id, approval=approval.id)
            await self._tasks.execute((approval.atespace, task.name), command, CONTROLLER.after(head.origin))

        with telemetry.tracer.start_as_current_span("wake waiters", telemetry.continued(head.traceparent)):
            await in_batches(wake, approval.waiters)
            await self._approvals.execute(key, finish_waking, CONTROLLER)

    async def _withdraw(self, key: Key) -> None:
        approval = (await self._approvals.load(key)).state
        if approval is None:
            return
        for waiter in approval.waiters:
            task = (await self._tasks.load((approval.atespace, waiter.name))).state
            if task and task.id == waiter.id and not task.terminating:
                return
        await self._approvals.execute(key, Withdraw("its asker was deleted", approval.waiters), CONTROLLER)
