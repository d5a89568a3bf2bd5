"""Does for one task whatever its state calls for. It reads the state, never the event, so repeats are harmless.

The holder follows its own actors. That leaves: deadlines, lost holders, the end of a deletion, and finding a slot.
"""

import asyncio
import logging
from datetime import UTC, datetime

from roost_controller.acting import CONTROLLER, try_each
from roost_controller.family import Family
from roost_domain.errors import UnavailableError
from roost_domain.events import Command
from roost_domain.tasks import commands
from roost_domain.tasks.state import TaskState
from roost_platform import telemetry
from roost_platform.background import Background, cancel
from roost_platform.bus import Bus
from roost_platform.catalog import Catalog
from roost_platform.leases import Leases
from roost_platform.repository import Key, Repository
from roost_platform.tasks.fleet import DELETIONS
from roost_platform.tasks.lot import Lot
from roost_platform.tasks.output import Output

logger = logging.getLogger(__name__)
MAX_PLACING = 1024
"""Tasks beyond these wait in the read model, oldest first."""
_EXPLAIN_AFTER_SECONDS = 0.5
_EXPLAIN_EVERY_SECONDS = 10


class Reconciler:
    def __init__(
        self,
        bus: Bus,
        tasks: Repository[TaskState],
        leases: Leases,
        output: Output,
        lot: Lot,
        background: Background,
        catalog: Catalog,
        family: Family,
    ) -> None:
        self._bus = bus
        self._catalog = catalog
        self._family = family
        self._tasks = tasks
        self._leases = leases
        self._output = output
        self._lot = lot
        self._background = background
        self._placing: dict[Key, asyncio.Task[None]] = {}

    def is_placing(self, key: Key) -> bool:
        return key in self._placing

    async def on_commits(self, is_settled: dict[Key, bool]) -> bool:
        """Whether any task needed a look. Most commits are marked as settled by their writer, and cost no load."""
        keys = [key for key, settled in is_settled.items() if not settled or self.is_placing(key)]
        await try_each("reconcile", self.reconcile, keys)
        return bool(keys)

    async def reconcile(self, key: Key, *, check_holder: bool = False) -> None:
        head = await self._tasks.load(key)
        state = head.state
        if not (state and state.wants_slot) and key in self._placing:
            await cancel(self._placing[key])
        if state is None or not (state.is_due(datetime.now(UTC)) or check_holder):
            return
        with (
            telemetry.tracer.start_as_current_span("reconcile", telemetry.continued(head.traceparent)),
            telemetry.logging_with(task=state.actor, session_id=state.session_id),
        ):
            await self._act(state)

    async def _act(self, seen: TaskState) -> None:
        if seen.holder and await self._leases.is_over(seen.holder.name, seen.holder.session):
            await self._execute(seen.key, commands.Abandon(seen.holder))
        state = await self._execute(seen.key, commands.meet_deadlines)
        if state is None:
            return
        if not (state.started_run or state.holder or state.terminating):
            missing = (await self._catalog.bind(state.atespace, state.spec)).missing(state.spec)
            state = await self._execute(state.key, commands.CheckReferences(state.spec, missing)) or state
        if not await self._family.tend(state):
            return
        if state.terminating and not state.holder:
            await self._output.delete(state.id)
            await self._bus.announce(DELETIONS, state.id.encode())
            await self._execute(state.key, commands.FinishDeletion(state.id))
        elif state.key in self._placing:
            self._lot.refresh(state)
        elif state.wants_slot and not state.backing_off(datetime.now(UTC)):
            # Tasks that no worker suits may fill the lot, and must not hold up one that can start now.
            if len(self._placing) >= MAX_PLACING and not self._lot.choose(state):
                return
            placing = self._placing[state.key] = self._background.spawn(self._place(state))
            placing.add_done_callback(lambda _: self._placing.pop(state.key))

    async def _execute(self, key: Key, command: Command[TaskState]) -> TaskState | None:
        return (await self._tasks.execute(key, command, CONTROLLER)).head.state

    async def _place(self, state: TaskState) -> None:
        """Wait in the lot, and say why if that takes a while."""
        placing = asyncio.create_task(self._lot.place(state, caller=None))
        try:
            patience: float = _EXPLAIN_AFTER_SECONDS
            while not (await asyncio.wait([placing], timeout=patience))[0]:
                now = await self._execute(state.key, commands.Queue(self._lot.why_waiting(state)))
                # Another replica may have been the one to hear that the task changed.
                if now is None or now.id != state.id or not now.wants_slot:
                    return
                self._lot.refresh(state := now)
                patience = _EXPLAIN_EVERY_SECONDS
            placing.result()
        except UnavailableError as error:
            logger.warning("%s", error)
        finally:
            await cancel(placing)
