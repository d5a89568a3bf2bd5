"""Looking at workers, and draining them. Workers serve everyone, but a task is named only to a token that covers it."""

import asyncio
from collections.abc import Callable
from contextlib import suppress

from roost_domain.errors import ConflictError, NotFoundError, TimedOutError, UnavailableError
from roost_domain.pools.workers import Drain, Parked, Top, TopActor, Worker
from roost_domain.selectors import Selector, matches
from roost_domain.tasks.placement import WorkerReport
from roost_domain.tasks.state import TaskState
from roost_platform.bus import Bus
from roost_platform.leases import Leases
from roost_platform.reads import Page, Paging, page_by_name
from roost_platform.repository import Repository
from roost_platform.tasks import fleet
from roost_platform.tasks.demand import Demand

Covers = Callable[[str], bool]
"""Whether the caller may see an atespace."""
_USAGE_SECONDS = 3
_LOOK_EVERY_SECONDS = 0.05
_NAMES_SHOWN = 10


def _shown(report: WorkerReport, covers: Covers) -> Worker:
    return Worker(
        name=report.name,
        ip=report.holder.ip,
        state="Ready" if not report.draining else "Draining" if report.held else "Drained",
        slots=report.slots,
        used=report.used,
        frozen=report.frozen,
        held=report.held,
        labels=report.labels,
        unsaved=[actor for actor in report.unsaved if covers(actor.partition("/")[0])],
    )


def _some(names: list[str]) -> str:
    more = len(names) - _NAMES_SHOWN
    return ", ".join(sorted(names)[:_NAMES_SHOWN]) + (f" and {more} more" if more > 0 else "")


class Workers:
    def __init__(
        self, bus: Bus, reports: fleet.Fleet, leases: Leases, demand: Demand, tasks: Repository[TaskState]
    ) -> None:
        self._bus = bus
        self._fleet = reports
        self._leases = leases
        self._demand = demand
        self._tasks = tasks

    async def page(self, selector: Selector, paging: Paging, covers: Covers) -> Page[Worker]:
        selected = [each for each in await self._running() if matches(selector, each.labels)]
        return page_by_name({each.name: _shown(each, covers) for each in selected}, paging)

    async def get(self, name: str, covers: Covers) -> Worker:
        return _shown(_named(name, await self._running()), covers)

    async def top(self, covers: Covers) -> Top:
        workers = await self._running()
        usages = dict(
            zip((each.name for each in workers), await asyncio.gather(*map(self._usage, workers)), strict=True)
        )
        actors = [
            TopActor(
                atespace=each.atespace,
                name=each.name,
                worker=worker,
                tier=each.tier,
                millicores=each.millicores,
                memory_bytes=each.memory,
                disk_bytes=each.disk,
                idle_seconds=each.idle_seconds,
                requests=each.requests,
            )
            for worker, usage in usages.items()
            for each in (usage.actors if usage else ())
            if covers(each.atespace)
        ]
        waiting = [each for each in self._demand.waiting if covers(each.atespace)]
        return Top(
            workers=[_shown(each, covers) for each in workers],
            parked=Parked(actors=len(waiting), requests=sum(each.requests for each in waiting)),
            actors=sorted(actors, key=lambda each: (each.atespace, each.name)),
            warnings=[f"{name} did not answer, so its actors are missing" for name, got in usages.items() if not got],
        )

    async def drain(self, name: str, patience: float | None) -> Drain:
        """For a caller who covers every atespace. With no `patience`, it answers once the drain has begun."""
        workers = await self._running()
        worker = _named(name, workers)
        warnings = await self._stranded(worker, [each for each in workers if each is not worker and not each.draining])
        report = await self._tell(name, draining=True)
        if patience is not None:
            report = await self._until_empty(report, patience)
        return Drain(worker=_shown(report, lambda _: True), warnings=warnings)

    async def undrain(self, name: str) -> Worker:
        _named(name, await self._running())
        return _shown(await self._tell(name, draining=False), lambda _: True)

    async def _running(self) -> list[WorkerReport]:
        """By name. One that has just stopped is still in the reports, but has given up its lease."""
        heard = sorted(self._fleet.workers, key=lambda each: each.name)
        over = await asyncio.gather(*(self._leases.is_over(each.name, each.holder.session) for each in heard))
        return [each for each, is_over in zip(heard, over, strict=True) if not is_over]

    async def _usage(self, worker: WorkerReport) -> fleet.Usage | None:
        with suppress(UnavailableError):
            return await self._bus.call(
                fleet.usage_subject(worker.name), fleet.UsageRequest(), fleet.Usage, _USAGE_SECONDS
            )
        return None

    async def _tell(self, name: str, *, draining: bool) -> WorkerReport:
        try:
            report = await self._bus.call(
                fleet.drain_subject(name), fleet.DrainRequest(draining=draining), WorkerReport
            )
        except UnavailableError as error:
            raise UnavailableError(f"worker {name} did not take the request: {error.message}") from None
        self._fleet.hear(report)
        return report

    async def _stranded(self, worker: WorkerReport, others: list[WorkerReport]) -> list[str]:
        """Warnings of what will have nowhere to run."""
        if not others:
            return ["no other worker takes tasks, so none can run until you add one, or undo this drain"]
        usage = await self._usage(worker)
        heads = [await self._tasks.load((each.atespace, each.name)) for each in (usage.actors if usage else ())]
        states = [head.state for head in heads if head.state]
        warnings = []
        if unsuited := [
            state.actor
            for state in states
            if not any(each.selected_by(state.spec) and each.fits(state.spec) for each in others)
        ]:
            warnings.append(
                f"no other worker has the labels or the resources for {_some(unsuited)}; they will wait for one"
            )
        if (active := worker.used - worker.frozen) > (room := sum(each.room for each in others)):
            warnings.append(f"the other workers have room for {room} of its {active} active tasks; the rest may wait")
        return warnings

    async def _until_empty(self, report: WorkerReport, patience: float) -> WorkerReport:
        name, clock = report.name, asyncio.get_running_loop().time
        deadline = clock() + patience
        while report.held:
            if len(report.unsaved) >= report.held:
                raise ConflictError(
                    f"worker {name} could not save {_some(report.unsaved)}, and keeps them; `ax describe task` says "
                    f"why. Mend that and drain again, or run `roost drain {name} --undo`",
                    code="drain_failed",
                )
            if clock() >= deadline:
                raise TimedOutError(
                    f"worker {name} still holds {report.held} task(s) after {patience:g} s, and goes on"
                )
            await asyncio.sleep(_LOOK_EVERY_SECONDS)
            latest = next((each for each in self._fleet.workers if each.name == name), None)
            if latest is None:
                raise ConflictError(
                    f"worker {name} went silent while it held {report.held} task(s); see its log",
                    code="worker_lost",
                )
            if not (report := latest).draining:
                raise ConflictError(f"the drain of worker {name} was undone meanwhile", code="superseded")
        return report


def _named(name: str, workers: list[WorkerReport]) -> WorkerReport:
    for each in workers:
        if each.name == name:
            return each
    running = f"these are: {_some([each.name for each in workers])}" if workers else "nor is any other"
    raise NotFoundError(f"no worker named {name} is running; {running}")
