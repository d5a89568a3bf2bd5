"""Members that are Tasks. One without a link is asleep, not gone: it is woken as a request would wake it."""

import asyncio
import logging
from collections.abc import Callable
from contextlib import AsyncExitStack

from aiohttp import WSCloseCode
from nats.aio.msg import Msg

from roost_contracts.members.roster import Roster
from roost_contracts.storage import SERVICE
from roost_contracts.traffic.links import Links
from roost_domain.errors import RoostError
from roost_domain.relay.members import Leave, Member
from roost_domain.tasks.commands import callable_task
from roost_platform.background import Background, Nudge
from roost_platform.repository import Origin
from roost_platform.streams import announced
from roost_platform.tasks.reach import Reach
from roost_platform.tasks.tunnel import METADATA_PORT, Target

logger = logging.getLogger(__name__)
_SWEEP_SECONDS = 60
_FIRST_PAUSE, _LONGEST_PAUSE = 0.5, 60


class Sleepers:
    def __init__(self, reach: Reach, roster: Roster, links: Links, background: Background) -> None:
        self._reach = reach
        self._roster = roster
        self._links = links
        self._background = background
        self._absences: dict[str, str] = {}
        self._waking: set[str] = set()
        self._changed: set[str] = set()
        self._news = Nudge()

    async def start(self, exits: AsyncExitStack) -> None:
        log = self._reach.tasks.log
        await exits.enter_async_context(log.bus.listening(announced(f"{log.prefix}.task.>"), self._hear))
        self._roster.on_change.append(lambda member: self._look_at(member.id))
        self._changed = set(self._roster.members)
        self._background.every(0.05, self._check_changed)

    def absence(self, member: str) -> str | None:
        """Why its task cannot be woken to answer, if it cannot."""
        return self._absences.get(member)

    def wake(self, id: str, wanted_by: Callable[[], Origin | None]) -> None:
        """`wanted_by` gives the latest record of a contract that has work for it, for as long as one has."""
        member = self._roster.members.get(id)
        if member and member.task and id not in self._waking and not self._links.of(id) and wanted_by():
            self._waking.add(id)
            self._background.spawn(self._wake(member, wanted_by))

    async def _wake(self, member: Member, wanted_by: Callable[[], Origin | None]) -> None:
        pause = _FIRST_PAUSE
        try:
            while not self._links.of(member.id) and (origin := wanted_by()):
                try:
                    if not self.absence(member.id):
                        target = Target(port=METADATA_PORT)
                        (await self._reach.open(member.key, target, SERVICE.principal, origin)).close()
                except RoostError as error:
                    logger.warning("could not wake %s: %s", member.id, error)
                await asyncio.sleep(pause)
                pause = min(pause * 2, _FIRST_PAUSE * 4 if self.absence(member.id) else _LONGEST_PAUSE)
        finally:
            self._waking.discard(member.id)

    def _hear(self, message: Msg) -> None:
        self._look_at("/".join(message.subject.split(".")[4:6]))

    def _look_at(self, id: str) -> None:
        if id in self._roster.members:
            self._changed.add(id)
            self._news()

    async def _check_changed(self) -> None:
        while self._changed:
            member = self._roster.members[self._changed.pop()]
            if member.task and member.status == "admitted":
                await self._check(member, member.task.id)
        if not await self._news.wait(_SWEEP_SECONDS):  # An announcement can go missing.
            self._changed = set(self._roster.members)

    async def _check(self, member: Member, task_id: str) -> None:
        link = self._links.of(member.id)
        head = await self._reach.tasks.load(member.key)
        self._absences.pop(member.id, None)
        cause = SERVICE.after(head.origin)
        if head.state is None or head.state.id != task_id or head.state.terminating:
            await self._roster.change(member.key, Leave(member.fingerprint, "its task was deleted"), cause)
            return
        access = head.state.spec.relay
        if access is None or any(each.function not in access.functions for each in member.capabilities):
            await self._roster.change(member.key, Leave(member.fingerprint, "spec.relay no longer allows it"), cause)
            return
        if link and not head.state.has_slot:  # A lost worker's link is silent, as a sleeper's is.
            link.close(WSCloseCode.GOING_AWAY, "its task has left that sandbox")
            self._links.detach(link)
        try:
            if callable_task(head.state).ended:
                self._absences[member.id] = "is a task whose command has exited"
        except RoostError as error:
            self._absences[member.id] = f"cannot be woken ({error.code})"
