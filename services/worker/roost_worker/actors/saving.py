"""Snapshots of a running actor: the last one before it sleeps, and those that it runs on after."""

import logging
import time
from contextlib import suppress
from dataclasses import dataclass

from roost_domain.errors import RoostError
from roost_domain.tasks import reports
from roost_domain.tasks.facts import SnapshotRef
from roost_domain.tasks.reports import FencedError
from roost_platform.background import Background, Nudge
from roost_worker.actors.tenure import Tenure
from roost_worker.gate import Gate
from roost_worker.guests.guest import Guest
from roost_worker.host import Host
from roost_worker.snapshots.local import LocalSnapshot

logger = logging.getLogger(__name__)
_RETRY_SECONDS = 60
_QUIET_SECONDS = 1
"""How long a periodic snapshot may hold new requests while open ones finish."""


@dataclass(frozen=True)
class Asleep:
    snapshot: LocalSnapshot
    stored: SnapshotRef | None


class Saver:
    def __init__(self, host: Host, tenure: Tenure, gate: Gate, guest: Guest, *, cut_off: bool) -> None:
        self._host = host
        self._tenure = tenure
        self._gate = gate
        self._guest = guest
        self._cut_off = cut_off
        self._uploads = Background()
        self._due_at = time.monotonic() + host.settings.snapshot_seconds
        self._saved_at = 0.0
        self._answered = 0

    async def aclose(self) -> None:
        await self._uploads.close()

    async def sleep(self, reason: str) -> Asleep | None:
        """Leaves the sandbox paused, with its snapshot in the log. None if that failed, and it goes on running."""
        snapshots, tenure, rest = self._host.snapshots, self._tenure, self._guest.rest
        snapshot = stored = None
        await self._clear_gate()
        # An inherited sandbox cannot be asked, so it is woken again unless it has nothing left to do.
        dormant = tenure.state.finished if self._cut_off else await rest.will_be_called()
        try:
            snapshot = await snapshots.take(self._guest.sandbox, tenure.state, self._guest.stay.notes.values)
            if tenure.state.spec.suspend and not self._cut_off:
                # Someone waits to hear of it, so the sandbox stays until it is certain to be saved.
                async with snapshots.lock(tenure.state.id):
                    await tenure.refresh()
                    stored = await snapshots.upload(snapshot, tenure.state.snapshot)
            await tenure.report(reports.Checkpointed(snapshot.origin.id, dormant, reason, rest.wake_at))
        except Exception as error:  # Whatever it is, the sandbox is worth more than this snapshot.
            if snapshot:
                snapshots.local.drop(snapshot)
            if isinstance(error, FencedError):
                raise
            logger.error("could not take a snapshot: %s", error)
            await self._run_on()
            how = "has no network until it can be" if self._cut_off else "still runs, because it could not be"
            await tenure.report(reports.CannotSuspend(f"the task {how} saved: {error}", unasked=self._cut_off))
            return None
        return Asleep(snapshot, stored)

    async def back_up(self, changed: Nudge) -> float | None:
        """Take a snapshot if a fork wants one or it is time for one. Returns how soon to call again, if it matters."""
        state, guest = self._tenure.state, self._guest
        if len(self._uploads):
            return None
        if state.snapshot_requests > max(state.snapshot_answers, self._answered):
            await self._clear_gate()
        else:
            if (due_in := self._due_at - time.monotonic()) > 0:
                return due_in
            if guest.sandbox.frozen and guest.rest.worked_at < self._saved_at:
                return None
            if guest.rest.sleep_instead(self._host.settings.snapshot_seconds / 2):
                return _QUIET_SECONDS
            if guest.preparation.is_running or not await self._quiet_moment():
                return _QUIET_SECONDS
        self._saved_at, self._answered = time.monotonic(), state.snapshot_requests
        self._due_at = self._saved_at + self._host.settings.snapshot_seconds
        try:
            snapshot = await self._host.snapshots.take(guest.sandbox, state, guest.stay.notes.values)
        except Exception as error:
            await self._failed(error)
        else:
            self._uploads.spawn(self._store(snapshot)).add_done_callback(lambda _: changed())
        await self._run_on()
        return None

    async def keep_as_pattern(self, key: str) -> None:
        """Snapshot a finished set-up, for later tasks to start from. Not if a visitor has been let in meanwhile."""
        if self._gate.visited:
            return
        await self._clear_gate()
        await self._host.goldens.keep(key, self._guest.sandbox, self._guest.stay.notes.values)
        await self._run_on()

    async def _clear_gate(self) -> None:
        self._gate.shut()
        await self._guest.preparation.interrupt()
        await self._gate.drain(self._host.settings.suspend_grace_seconds)
        self._gate.cut()
        await self._guest.settle()

    async def _quiet_moment(self) -> bool:
        """Shut the gate if no request need be cut for that."""
        if self._gate.longest_inside > _QUIET_SECONDS:
            return False
        self._gate.shut()
        await self._gate.drain(_QUIET_SECONDS)
        if len(self._gate):
            self._gate.open()
        else:
            self._gate.cut()
        return not self._gate.is_open

    async def _run_on(self) -> None:
        if self._cut_off:
            # gVisor cannot save a connection that is still being opened. Left paused, that one would never time out.
            with suppress(RoostError, OSError):
                await self._guest.sandbox.resume()
            return
        try:
            await self._guest.sandbox.resume()
        except (RoostError, OSError):
            self._guest.sandbox.kill()
        else:
            self._guest.rest.saved()
            self._gate.open()

    async def _store(self, snapshot: LocalSnapshot) -> None:
        snapshots, tenure = self._host.snapshots, self._tenure
        try:
            async with snapshots.lock(tenure.state.id):
                await tenure.refresh()
                await tenure.report(reports.Stored(await snapshots.upload(snapshot, tenure.state.snapshot)))
                snapshots.committed(snapshot)
        except FencedError:
            pass
        except (RoostError, OSError) as error:
            await self._failed(error)
        finally:
            if not snapshot.stored:
                snapshots.local.drop(snapshot)

    async def _failed(self, error: Exception) -> None:
        logger.error("could not take a snapshot: %s", error)
        self._saved_at, self._due_at = 0, min(self._due_at, time.monotonic() + _RETRY_SECONDS)
        await self._tenure.report(reports.CannotCopy(self._answered, str(error)))
