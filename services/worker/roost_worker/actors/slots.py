"""The worker's slots: who has one, and who gets the next.

A claim is answered as soon as a slot is promised, if need be by evicting the longest idle. The new actor fetches its
snapshot meanwhile, and is seated once the slot is really empty, so there are never more sandboxes at work than slots.
"""

import asyncio
import os
from collections.abc import Callable, Iterable
from datetime import UTC, datetime
from functools import partial

from prometheus_client import Counter, Gauge

from roost_domain.tasks.commands import existing
from roost_domain.tasks.placement import Share, WorkerReport, requested, share_of
from roost_domain.tasks.reports import Claim
from roost_domain.tasks.spec import TaskSpec
from roost_domain.tasks.state import TaskState
from roost_platform.background import Background, persistently
from roost_platform.tasks.fleet import ClaimAnswer, ClaimRequest, DrainRequest, Usage, UsageRequest
from roost_worker.actors.actor import Actor
from roost_worker.actors.tenure import Tenure
from roost_worker.actors.usage import measure
from roost_worker.host import Host
from roost_worker.sandbox.runsc import Sandbox
from roost_worker.snapshots import cpu
from roost_worker.snapshots.local import LocalSnapshot

_SLOTS = Gauge("roost_slots", "This worker's slots.")
_USED = Gauge("roost_slots_used", "Slots that are assigned to an actor.")
_EVICTIONS = Counter("roost_evictions", "Idle actors that were put to sleep because their slot was needed.")
_MILLICORES = len(os.sched_getaffinity(0)) * 1000
_MEMORY = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
_UNSTORED_PER_SLOT = 4
"""Beyond this backlog of uploads nobody is evicted, which bounds the disk and what the worker's death would cost."""


def _left_over(specs: Iterable[TaskSpec]) -> tuple[int, int]:
    """Millicores and memory that these do not ask for."""
    requests = list(map(requested, specs))
    return _MILLICORES - sum(millicores for millicores, _ in requests), _MEMORY - sum(memory for _, memory in requests)


def _idle_seconds(actor: Actor) -> float:
    return actor.guest.rest.idle_seconds if actor.guest else 0


class Slots:
    def __init__(self, host: Host, on_change: Callable[[], object]) -> None:
        self._host = host
        self._announce = on_change
        self._changed = asyncio.Event()
        self._actors: set[Actor] = set()
        """Those with a slot, and those whose snapshot is on its way to the store."""
        self._seated: set[Actor] = set()
        self._latest: dict[str, Actor] = {}
        self._claiming: dict[str, TaskState] = {}
        self._work = Background()
        self._serial = 0
        self._drained_mark = host.settings.worker_dir / "drained"
        self._closed: str | None = "starting"
        """Why it takes nobody."""
        _SLOTS.set(host.settings.slots)
        _USED.set_function(lambda: len(self._occupants()) + len(self._claiming))

    def open(self) -> None:
        self._close("drained" if self._drained_mark.exists() else None)

    def find(self, task_id: str, epoch: int) -> Actor | None:
        actor = self._latest.get(task_id)
        return actor if actor and actor.epoch == epoch else None

    def report(self) -> WorkerReport:
        host, occupants, idle = self._host, self._occupants(), self._evictable()
        staying = [actor.state.spec for actor in occupants if actor not in idle] + self._claimed_specs()
        guests = [actor.guest for actor in self._actors if actor.guest]
        sandboxes = [(host.default_shape, {}), *((guest.sandbox.shape, guest.stay.notes.values) for guest in guests)]
        free_millicores, free_memory = _left_over(staying)
        self._serial += 1
        return WorkerReport(
            holder=host.holder,
            serial=self._serial,
            labels=host.settings.worker_labels,
            cpu=cpu.fingerprint(cpu.features()),
            slots=host.settings.slots,
            used=len(occupants) + len(self._claiming),
            frozen=sum(actor.state.stage == "frozen" for actor in occupants),
            held=len({actor.state.id for actor in self._actors} | self._claiming.keys()),
            room=max(host.settings.slots - len(staying), 0) if host.lease.valid and not self._closed else 0,
            longest_idle=_idle_seconds(idle[0]) if idle else 0,
            free_millicores=free_millicores,
            free_memory=free_memory,
            draining=self._closed is not None,
            unsaved=sorted({actor.state.actor for actor in self._actors if actor.stuck}),
            artifacts=sorted(host.snapshots.artifacts_in_use(sandboxes)),
            uploading_seconds=host.snapshots.uploading_seconds,
            shares=self._shares(idle),
        )

    async def usage(self, _: UsageRequest) -> Usage:
        return await measure(self._occupants())

    async def claim(self, request: ClaimRequest) -> ClaimAnswer:
        """Answers as soon as the log has the claim. The sandbox starts meanwhile, and its gate holds requests."""
        async with self._host.snapshots.lock(f"claim {request.task_id}"):
            state = existing((await self._host.tasks.load((request.atespace, request.name))).state)
            actor = self.find(request.task_id, state.epoch)
            if actor and state.has_slot:
                return ClaimAnswer(epoch=actor.epoch, report=self.report())
            if request.keep is not None:
                evicted = not state.has_slot and self._thin_out(state.atespace, request.keep)
                return ClaimAnswer(epoch=None, report=self.report(), at_quota=not evicted)
            report = self.report()
            if self._is_at_quota(state.atespace, report):
                return ClaimAnswer(epoch=None, report=report, at_quota=True)
            if report.room > 0 and report.fits(state.spec) and (state.holder or report.selected_by(state.spec)):
                return ClaimAnswer(epoch=await self._take(request, state), report=self.report())
            return ClaimAnswer(epoch=None, report=report)

    async def drain(self, request: DrainRequest) -> WorkerReport:
        if request.draining:
            self._drained_mark.touch()
        else:
            self._drained_mark.unlink(missing_ok=True)
        if self._closed in (None, "drained"):
            self.open()
        return self.report()

    async def empty(self) -> bool:
        """Move every actor into the store. False if some could not be saved; they are left as they are."""
        self._close("stopped")
        while self._claiming or not all(actor.stuck for actor in self._actors):
            await self._changed.wait()
        saved = not self._actors
        await self._work.close()
        return saved

    def inherit(self, tenure: Tenure, sandbox: Sandbox) -> None:
        actor = self._latest[tenure.state.id] = self._actor(tenure)
        actor.inherit(sandbox)
        self._seated.add(actor)
        self._run(actor)

    def inherit_snapshot(self, tenure: Tenure, snapshot: LocalSnapshot) -> None:
        self._run(self._actor(tenure), snapshot)

    def _close(self, reason: str | None) -> None:
        self._closed = reason
        for actor in self._actors:
            actor.leave(reason)
        self._on_change()

    def _on_change(self) -> None:
        self._changed.set()
        self._changed.clear()
        self._announce()

    def _occupants(self) -> list[Actor]:
        return [actor for actor in self._actors if actor.has_slot and not actor.evicted]

    def _evictable(self) -> list[Actor]:
        """The longest idle first."""
        if sum(not actor.has_slot for actor in self._actors) >= _UNSTORED_PER_SLOT * self._host.settings.slots:
            return []
        return sorted((actor for actor in self._actors if actor.evictable), key=_idle_seconds, reverse=True)

    def _claimed_specs(self) -> list[TaskSpec]:
        return [state.spec for state in self._claiming.values()]

    def _shares(self, idle: list[Actor]) -> dict[str, Share]:
        inside = [actor for actor in self._actors if actor.has_slot]
        used = [actor.state.atespace for actor in inside] + [state.atespace for state in self._claiming.values()]
        resting = [actor.state.atespace for actor in idle]
        leaving = [actor.state.atespace for actor in inside if actor.evicted]
        return {
            each: Share(used=used.count(each), idle=resting.count(each), leaving=leaving.count(each))
            for each in set(used)
        }

    def _is_at_quota(self, atespace: str, own: WorkerReport) -> bool:
        """The lots ask this too, but only the worker sees all their claims."""
        quota = self._host.reach.ceilings.of(atespace).slots
        if quota is None:
            return False
        others = [each for each in self._host.reach.fleet.workers if each.name != own.name]
        return share_of(atespace, [own, *others]).used >= quota

    def _thin_out(self, atespace: str, keep: int) -> bool:
        """Whether it evicted anyone. Two lots that ask for the same cost one actor, not two."""
        staying = sum(actor.state.atespace == atespace for actor in self._occupants())
        staying += sum(state.atespace == atespace for state in self._claiming.values())
        idle = next((actor for actor in self._evictable() if actor.state.atespace == atespace), None)
        if idle is None or staying <= keep:
            return False
        _EVICTIONS.inc()
        idle.evict()
        self._on_change()
        return True

    def _make_room(self) -> None:
        """Evict until those who stay, and those being claimed, fit."""
        for actor in self._evictable():
            specs = [each.state.spec for each in self._occupants()] + self._claimed_specs()
            (millicores, memory), (its_millicores, its_memory) = _left_over(specs), requested(actor.state.spec)
            frees_what_is_short = (millicores < 0 < its_millicores) or (memory < 0 < its_memory)
            if len(specs) > self._host.settings.slots or frees_what_is_short:
                _EVICTIONS.inc()
                actor.evict()

    async def _seat(self, actor: Actor) -> bool:
        while sum(each.has_slot for each in self._seated) >= self._host.settings.slots:
            if not any(each.has_slot and each.evicted for each in self._seated):
                return False
            await self._changed.wait()
        self._seated.add(actor)
        return True

    async def _take(self, request: ClaimRequest, state: TaskState) -> int:
        host = self._host
        command = Claim(request.task_id, host.holder, called=request.caller is not None)
        command(state, datetime.now(UTC))  # Nobody is evicted for a claim that has lost already.
        self._claiming[request.task_id] = state
        try:
            self._make_room()
            # Until the outcome is known: a claim that is in the log needs an actor here.
            execute = partial(host.tasks.execute, state.key, command, request.cause(host.holder.name))
            tenure = host.tenure((await persistently(execute)).head)
        finally:
            del self._claiming[request.task_id]
            self._on_change()
        actor = self._latest[request.task_id] = self._actor(tenure)
        actor.leave(self._closed)
        self._run(actor)
        return tenure.epoch

    def _actor(self, tenure: Tenure) -> Actor:
        return Actor(self._host, tenure, self._seat, self._on_change)

    def _run(self, actor: Actor, unstored: LocalSnapshot | None = None) -> None:
        def forget(_: object) -> None:
            self._actors.remove(actor)
            self._seated.discard(actor)
            if self._latest.get(actor.state.id) is actor:
                del self._latest[actor.state.id]
            self._on_change()

        self._actors.add(actor)
        self._work.spawn(actor.run(unstored)).add_done_callback(forget)
