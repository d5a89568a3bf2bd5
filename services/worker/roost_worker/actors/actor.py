"""An actor's life on this worker, from its claim until its snapshot is in the store.

The order of steps is what makes a crash harmless:
- no request is let in before the log says that the actor runs;
- a sandbox is destroyed only once the log names a snapshot of it, or says that it is lost;
- the actor is released only once the store has that snapshot.
"""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from contextlib import aclosing, suppress
from datetime import UTC, datetime

from roost_domain.errors import RoostError
from roost_domain.tasks import reports
from roost_domain.tasks.reports import FencedError
from roost_domain.tasks.state import TaskState
from roost_platform import telemetry
from roost_platform.background import Nudge
from roost_platform.images.errors import UnusableImageError
from roost_platform.snapshots.manifest import Origin
from roost_platform.snapshots.sealing import UnusableSnapshotError
from roost_platform.tasks.tunnel import moved
from roost_worker.actors import leftovers
from roost_worker.actors.handover import hand_over
from roost_worker.actors.launch import plan_launch
from roost_worker.actors.saving import Asleep, Saver
from roost_worker.actors.tenure import Tenure
from roost_worker.egress.outbound import Outbound
from roost_worker.gate import Gate
from roost_worker.guests.guest import Guest
from roost_worker.guests.notes import Notes
from roost_worker.guests.rest import Rest
from roost_worker.guests.stay import Stay
from roost_worker.host import Host
from roost_worker.images.service import PullAbandonedError
from roost_worker.sandbox.runsc import Sandbox
from roost_worker.snapshots.local import LocalSnapshot
from roost_worker.snapshots.service import LocalSnapshotGoneError

logger = logging.getLogger(__name__)
_RECHECK_SECONDS = 5
_RETRY_SLEEP_SECONDS = 30
_HEAD_START_SECONDS = 0.06
"""For the request that woke it. Rousing the runner, or making a spare, would take the CPU that its answer needs."""
_RECOVERED = "recovered"


class Actor:
    def __init__(
        self, host: Host, tenure: Tenure, seat: Callable[["Actor"], Awaitable[bool]], on_change: Callable[[], object]
    ) -> None:
        """`seat` waits until the slot that was promised to the actor is empty. False if it never will be."""
        self.gate = Gate()
        self.guest: Guest | None = None
        self.has_slot = True
        self.stuck = False
        """It should let go, and could not save its state."""
        self.evicted = False
        self._host = host
        self._tenure = tenure
        self._outbound = Outbound(host.egress, tenure)
        self._seat = seat
        self._on_change = on_change
        self._changed = Nudge()
        self._leaving: str | None = None
        self._cut_off = False
        self._no_sleep_before = 0.0

    @property
    def state(self) -> TaskState:
        return self._tenure.state

    @property
    def epoch(self) -> int:
        return self._tenure.epoch

    async def refresh(self) -> None:
        try:
            await self._tenure.refresh()
        except FencedError:
            raise moved("the actor has been taken over") from None

    @property
    def evictable(self) -> bool:
        is_idle = self.guest is not None and self.guest.rest.may_sleep and self.gate.is_open
        return is_idle and not self._leaving and time.monotonic() >= self._no_sleep_before

    def evict(self) -> None:
        """Its slot is promised to another from now on."""
        self.evicted = True
        self.gate.shut()
        self._changed()

    def leave(self, reason: str | None) -> None:
        """Snapshot and let go, so that the task goes on elsewhere or later. None takes that back."""
        self._leaving = _RECOVERED if self._cut_off else reason
        self.stuck, self._no_sleep_before = False, 0
        self._changed()

    def inherit(self, sandbox: Sandbox) -> None:
        """Take over a sandbox that an earlier process left. It has no network, so it can only be saved."""
        self.guest = self._guest(sandbox, Notes.left_in(sandbox.directory))
        self._leaving, self._cut_off = _RECOVERED, True

    async def run(self, unstored: LocalSnapshot | None = None) -> None:
        """`unstored` is a snapshot that an earlier process took, and that only needs storing."""
        with telemetry.logging_with(task=self.state.actor, session_id=self.state.session_id):
            try:
                async with self._host.tasks.changes(self.state.key) as self._changed:
                    if unstored:
                        await self._store(Asleep(unstored, None))
                    elif (guest := self.guest or await self._start()) and (asleep := await self._tend(guest)):
                        await self._store(asleep)
            except FencedError:
                logger.warning("epoch %d has been taken over; dropping this copy", self.epoch)
            except Exception as error:
                logger.exception("the actor failed")
                cause = f"{self._host.holder.name} failed: {error!r}"
                with suppress(FencedError):
                    # As a failure of the task, or it would start over, and fail again, for ever.
                    await self._tenure.report(
                        reports.Lost(cause, reports.Exited(self.state.run, 137, "SandboxDied", cause))
                    )
                    await self._tenure.report(reports.Discarded(self.state.local_snapshot or "", cause))
            # Not when cancelled: a worker that must stop leaves its sandboxes for its next start to save.
            await self._vacate()

    def _guest(self, sandbox: Sandbox, notes: Notes, setup_key: str | None = None) -> Guest:
        def on_change() -> None:
            self._changed()
            self._on_change()

        host, tenure = self._host, self._tenure
        tenure.on_rebind.append(lambda: self._changed())
        stay = Stay(tenure, host.lease, sandbox, self.gate, Rest(sandbox, tenure, on_change), self._outbound, notes)
        return Guest(host, stay, setup_key, on_change)

    async def _vacate(self) -> None:
        self.gate.end()
        guest, self.guest = self.guest, None
        try:
            if guest:
                await guest.close()
            await self._outbound.close()
        except OSError:
            logger.exception("could not remove the sandbox; the worker's next start will")
        if self.has_slot:
            self.has_slot = False
            self._on_change()

    async def _start(self) -> Guest | None:
        with self._tenure.span("wake" if self.state.snapshot or self.state.local_snapshot else "boot"):
            try:
                guest, origin, run = await self._launch()
            except LocalSnapshotGoneError:
                await self._tenure.report(reports.Lost(f"its snapshot is gone from {self._host.holder.name}'s disk"))
                return None
            except (_NotNowError, PullAbandonedError):
                await self._vacate()
                await self._tenure.report(reports.Unstarted())
                return None
            except FencedError:
                raise
            except Exception as error:
                logger.warning("could not start: %r", error)
                await self._vacate()
                permanent = isinstance(error, UnusableSnapshotError | UnusableImageError)
                await self._tenure.report(reports.CannotStart(str(error) or repr(error), permanent))
                return None
            await self._tenure.report(reports.Running(run))
        self.gate.open()
        guest.attend()
        await asyncio.sleep(0)  # Whoever waited at the gate is inside after this.
        await self.gate.drain(_HEAD_START_SECONDS)
        guest.follow_command(origin)
        self._host.spares.expect(guest.sandbox.shape)
        if origin and self.state.exit and not origin.finished:
            await guest.stop_command()
        return guest

    async def _launch(self) -> tuple[Guest, Origin | None, int]:
        host = self._host
        await self._tenure.bind()
        if self.state.missing:
            raise _NotNowError
        async with plan_launch(host, self._tenure, self._outbound) as launch:
            sandbox = await host.spares.take(launch.shape)
            guest = self.guest = self._guest(sandbox, Notes(sandbox.directory, launch.notes), launch.setup_key)
            if not await self._seat(self):
                raise _NotNowError
            leftovers.mark(sandbox, self.state)
            guest.open_wall()
            await host.snapshots.restore(launch.snapshot, sandbox)
        # A plain wake does not wait for the runner.
        is_plain = launch.own is not None and launch.own.run == self.state.run
        return guest, launch.own, self.state.run if is_plain else await guest.configure()

    async def _tend(self, guest: Guest) -> Asleep | None:
        """Keep the sandbox in line with the task, until it is gone or has been snapshotted for the last time."""
        tenure = self._tenure
        async with aclosing(Saver(self._host, tenure, self.gate, guest, cut_off=self._cut_off)) as saver:
            while True:
                if (exit_ := guest.exit()) and not self.state.exit:
                    await tenure.report(exit_)
                if self.state.terminating:
                    await self._delete(guest)
                    return None
                if guest.sandbox.ended.done():
                    await self._mourn(guest)
                    return None
                if reason := self._reason_to_sleep(guest):
                    with tenure.span("sleep"):
                        if asleep := await saver.sleep(reason):
                            return asleep
                    self.evicted, self.stuck = False, self._leaving is not None
                    self._no_sleep_before = time.monotonic() + _RETRY_SLEEP_SECONDS
                    self._on_change()
                waits = [] if self._cut_off else [await self._steer(guest, saver), await saver.back_up(self._changed)]
                await self._changed.wait(min([_RECHECK_SECONDS, *(each for each in waits if each is not None)]))
                await tenure.refresh()

    def _reason_to_sleep(self, guest: Guest) -> str | None:
        if self.state.spec.suspend:
            return "suspended"
        if self.evicted:
            return "evicted"
        if time.monotonic() < self._no_sleep_before and not self._cut_off:  # Each attempt cuts requests.
            return None
        return self._leaving or guest.rest.should_sleep

    async def _steer(self, guest: Guest, saver: Saver) -> float | None:
        """Pass changes on, to the runner and to the log. Returns how soon to call again, if it matters."""
        if guest.sandbox.frozen != (self.state.stage == "frozen"):
            await self._tenure.report(reports.Frozen(guest.sandbox.frozen))
        if self.state.deadline and self.state.deadline <= datetime.now(UTC):
            message = f"the command ran for longer than spec.activeDeadline, {self.state.spec.active_deadline}"
            await self._tenure.report(await guest.end_run("DeadlineExceeded", message))
        if guest.preparation.has_run and not guest.preparation.is_done:
            if guest.preparation.key:
                await saver.keep_as_pattern(guest.preparation.key)
            guest.preparation.finish()
        try:
            run = await guest.configure()
        except RoostError as error:
            logger.warning("%s", error)
            return 1
        guest.preparation.go_on()
        if run > self.state.started_run:
            await self._tenure.report(reports.Running(run))
            self._changed()  # It may have exited already.
        deadline = self.state.deadline
        return (deadline - datetime.now(UTC)).total_seconds() if deadline else None

    async def _delete(self, guest: Guest) -> None:
        with self._tenure.span("delete"):
            self.gate.end()
            if not (self._cut_off or guest.sandbox.ended.done()):
                with suppress(TimeoutError):
                    async with asyncio.timeout(15):
                        await guest.stop_command()
            await guest.settle()
            await self._vacate()
            await self._tenure.report(reports.Released())

    async def _mourn(self, guest: Guest) -> None:
        death = guest.death()
        await guest.settle()
        await self._vacate()
        await self._tenure.report(reports.Lost(f"the sandbox ended ({death.reason})", death))

    async def _store(self, asleep: Asleep) -> None:
        await self._vacate()
        self._host.spares.expect(asleep.snapshot.origin.shape)
        with self._tenure.span("store"):
            while not await hand_over(self._host, self._tenure, asleep.snapshot, asleep.stored):
                self.stuck = True
                self._on_change()
                await asyncio.to_thread(asleep.snapshot.make_durable)
                await self._changed.wait(_RECHECK_SECONDS)


class _NotNowError(Exception):
    """Something that the task names is missing, or the actor that was to make room could not be saved."""
