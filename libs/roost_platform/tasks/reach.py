"""Find an actor, wake it if need be, and open a tunnel to it. Only NATS and the worker are on this path."""

import asyncio
from collections import OrderedDict
from contextlib import AsyncExitStack
from datetime import UTC, datetime
from typing import Any, NamedTuple, Self

from prometheus_client import Gauge, Histogram

from roost_domain.errors import NotFoundError, TimedOutError, UnavailableError
from roost_domain.tasks.commands import Abandon, callable_task
from roost_domain.tasks.evolve import TASK
from roost_domain.tasks.state import TaskState
from roost_platform import telemetry, tls
from roost_platform.background import Nudge, cancel
from roost_platform.leases import Leases
from roost_platform.quotas.ceilings import Ceilings
from roost_platform.quotas.census import Census
from roost_platform.repository import RECHECK_SECONDS, Cause, Key, Origin, Repository
from roost_platform.shell import C, Service
from roost_platform.tasks.fleet import Fleet, worker_leases
from roost_platform.tasks.lot import Lot, Placed
from roost_platform.tasks.tunnel import KEY_PURPOSE, MOVED, Dialer, Target, Tunnel, TunnelRequest

_PARKED = Gauge("roost_parked_requests", "Requests that wait for a slot.")
_WAKES = Histogram(
    "roost_wake_seconds",
    "From a request for a sleeping task until its port took the connection.",
    buckets=(0.025, 0.05, 0.1, 0.15, 0.2, 0.3, 0.5, 1, 2, 5, 10, 30),
)
_WORKER_RETRY_SECONDS = 0.25
_REMEMBERED = 4096


class _Guess(NamedTuple):
    """Where an actor was last reached. The worker checks the epoch, so a stale guess costs only a refusal."""

    task_id: str
    placed: Placed
    was_awake: bool
    """Many actors are woken for one request, and sleep again before the next."""


class _Changes:
    """Of one task. It listens only from the first wait, since most requests have none."""

    def __init__(self, tasks: Repository[TaskState], key: Key, exits: AsyncExitStack) -> None:
        self._tasks, self._key, self._exits = tasks, key, exits
        self._changed: Nudge | None = None

    async def wait(self, at_most: float) -> bool:
        """Whether the task may have changed."""
        if self._changed is None:
            self._changed = await self._exits.enter_async_context(self._tasks.changes(self._key))
            return True
        return await self._changed.wait(at_most)

    def again(self) -> None:
        """Give back the change that the last wait took."""
        if self._changed:
            self._changed()


class Reach:
    def __init__(self, service: Service[Any], name: str, fleet: Fleet, leases: Leases, ceilings: Ceilings) -> None:
        self.tasks = Repository(service.log, TASK)
        self.fleet = fleet
        self.ceilings = ceilings
        self.census = Census(service.log, ceilings)
        self._settings = service.settings
        key = service.settings.derive_key(KEY_PURPOSE)
        self._dialer = Dialer(key, tls.for_calling(service.settings), service.background)
        self._cause = Cause.service(name)
        self._leases = leases
        self._guesses: OrderedDict[Key, _Guess] = OrderedDict()
        self._lot = Lot(service.bus, fleet, service.background, service.settings.parking_capacity, ceilings)
        _PARKED.set_function(lambda: self._lot.waiting)

    @classmethod
    async def start(cls, service: Service[C], name: str) -> Self:
        fleet = Fleet(service.bus)
        await fleet.start(service.exits)
        return cls(service, name, fleet, await worker_leases(service.bus), await Ceilings.start(service))

    async def open(self, key: Key, target: Target, caller: str, origin: Origin | None = None) -> Tunnel:
        """A tunnel for one request by the principal `caller`, who has been authorised. Close it afterwards.

        `origin` is the cause of a wake, if one is needed.
        """
        try:
            async with asyncio.timeout(self._settings.wake_timeout_seconds):
                guess = self._guesses.get(key)
                if guess and guess.was_awake and (tunnel := await self._follow(key, guess, target)):
                    return tunnel
                try:
                    return await self._find(key, target, caller, origin)
                except UnavailableError as error:  # A task that runs can be reached without NATS.
                    guess = self._guesses.get(key) if error.code == UnavailableError.code else None
                    if guess and (tunnel := await self._follow(key, guess, target)):
                        self._remember(key, guess._replace(was_awake=True))
                        return tunnel
                    raise
        except TimeoutError:
            raise TimedOutError(
                f"task {'/'.join(key)} did not wake within {self._settings.wake_timeout_seconds:g} s; "
                "`ax describe` shows why",
                code="wake_timeout",
            ) from None

    async def _follow(self, key: Key, guess: _Guess, target: Target) -> Tunnel | None:
        tunnel = await self._try(guess.task_id, guess.placed, target)
        if tunnel is None:  # The log is asked first from now on. Without NATS, this is still the best guess.
            self._remember(key, guess._replace(was_awake=False))
        return tunnel

    async def _find(self, key: Key, target: Target, caller: str, origin: Origin | None) -> Tunnel:
        clock = asyncio.get_running_loop().time
        began, deadline = clock(), None
        async with AsyncExitStack() as exits:
            changes = _Changes(self.tasks, key, exits)
            while True:
                state = await self._load(key)
                placed = _reachable(state)
                if placed is None and _claimable(state) and not self._is_moving(state):
                    deadline = deadline or clock() + self._settings.parking_seconds
                    placed = await self._park(state, caller, origin, changes, deadline)
                if placed and (tunnel := await self._try(state.id, placed, target)):
                    if deadline:
                        _WAKES.observe(clock() - began)
                    self._remember(key, _Guess(state.id, placed, was_awake=not deadline))
                    return tunnel
                if not await changes.wait(_WORKER_RETRY_SECONDS):
                    await self._take_from_lost_worker(state)

    def _remember(self, key: Key, guess: _Guess) -> None:
        self._guesses.pop(key, None)
        self._guesses[key] = guess
        if len(self._guesses) > _REMEMBERED:
            self._guesses.popitem(last=False)

    def _is_moving(self, state: TaskState) -> bool:
        """A drained worker is storing its snapshot. That wait is not for a slot."""
        return any(each.draining and each.holder == state.holder for each in self.fleet.workers)

    async def _load(self, key: Key) -> TaskState:
        state = (await self.tasks.load(key)).state
        if state is None or state.terminating:
            raise NotFoundError(f"there is no task {'/'.join(key)}; `ax get tasks -A` lists them")
        return callable_task(state)

    async def _park(
        self, state: TaskState, caller: str, origin: Origin | None, changes: _Changes, deadline: float
    ) -> Placed | None:
        """Wait in the lot, but leave it if the task stops needing a slot from here."""

        async def watch() -> None:
            while True:
                if not await changes.wait(RECHECK_SECONDS):
                    await self._take_from_lost_worker(state)
                now = await self._load(state.key)
                if now.id != state.id or not _claimable(now):
                    return
                self._lot.refresh(now)

        placing = asyncio.create_task(self._lot.place(state, caller, origin))
        tasks: list[asyncio.Task[Any]] = [placing]
        try:
            if self._lot.choose(state):  # A worker has room, and its answer will say all that a watch could.
                await asyncio.wait(tasks, timeout=_WORKER_RETRY_SECONDS)
            if not placing.done():
                tasks.append(asyncio.create_task(watch()))
                patience = max(deadline - asyncio.get_running_loop().time(), _WORKER_RETRY_SECONDS)
                await asyncio.wait(tasks, timeout=patience, return_when=asyncio.FIRST_COMPLETED)
            if placing.done():
                return placing.result()
            if tasks[1].done():
                tasks[1].result()
                changes.again()
                return None
            raise UnavailableError(
                f"task {state.actor} found no slot within {self._settings.parking_seconds:g} s: "
                f"{self._lot.why_waiting(state)}",
                code="parked_too_long",
            )
        finally:
            await cancel(*tasks)

    async def _try(self, task_id: str, placed: Placed, target: Target) -> Tunnel | None:
        parent = telemetry.traceparent()
        request = TunnelRequest(task_id=task_id, epoch=placed.epoch, target=target, traceparent=parent)
        try:
            return await self._dialer.open(placed.holder.address, request)
        except UnavailableError as error:
            if error.code != MOVED:
                raise
        except OSError:
            pass  # It will be back, or its lease will end.
        return None

    async def _take_from_lost_worker(self, state: TaskState) -> None:
        # The controller does this too, but finds such tasks through Postgres.
        if state.holder and await self._leases.is_over(state.holder.name, state.holder.session):
            await self.tasks.execute(state.key, Abandon(state.holder), self._cause)


def _reachable(state: TaskState) -> Placed | None:
    """A suspension that is under way finishes first, so that requests cannot put it off for ever."""
    if state.holder and state.has_slot and not state.spec.suspend:
        return Placed(state.holder, state.epoch)
    return None


def _claimable(state: TaskState) -> bool:
    if state.backing_off(datetime.now(UTC)):
        return False
    return state.holder is None or (state.stage == "asleep" and not state.spec.suspend)
