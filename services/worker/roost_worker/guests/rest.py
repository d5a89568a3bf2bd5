"""Watches whether a guest is idle, freezes it, and says when it may or should go to sleep.

Idleness is measured from outside: requests at the wall, and CPU time in the control group.
"""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime

from roost_domain.tasks.rest import RestPolicy, has_work, rest_policy
from roost_platform.background import Nudge
from roost_platform.tasks.tunnel import DEFAULT_PORT
from roost_worker.actors.tenure import Tenure
from roost_worker.guests import runner
from roost_worker.guests.activity import Activity
from roost_worker.sandbox.runsc import Sandbox

_MIN_IDLE_SECONDS = 0.3
"""Long enough to see whether a request left work behind."""
_BUSY_LOOK_SECONDS, _IDLE_LOOK_SECONDS = 0.1, 0.5
_MAX_PORTS_SECONDS = 5
_MIN_NAP_SECONDS = 2
_NAP_BYTES_PER_SECOND = 20 * 2**20
"""A wait must be worth its snapshot, or a guest could keep the worker busy with them."""
_REPEAT_SECONDS = 2
_FINISH_SECONDS = 10
"""How long a guest's other work may put off its nap. That work may be another call, or acting on an answer."""


class Rest:
    def __init__(self, sandbox: Sandbox, tenure: Tenure, on_change: Callable[[], object]) -> None:
        self.may_sleep = False
        self.should_sleep: str | None = None
        """Why, if it should."""
        self.worked_at = time.monotonic()
        self._sandbox = sandbox
        self._tenure = tenure
        self._on_change = on_change
        self._activity = Activity(sandbox)
        self._in_flight = 0
        self._called_at = self.worked_at
        # Woken for a call that it had made, it needs a moment to make that call again.
        self._due_until = self.worked_at + (_REPEAT_SECONDS if tenure.state.alarm_rang else 0)
        self._listens = False
        self._links = 0
        self._had_link = False
        """Until it was cut for the checkpoint that is under way."""
        self._is_drowsy = False
        self._asked_at = 0.0
        self._waits: list[float] = []
        self._cut_waits: list[float] = []
        self._look = Nudge()

    @property
    def idle_seconds(self) -> float:
        return 0 if self._in_flight else max(time.monotonic() - max(self.worked_at, self._due_until), 0)

    @property
    def wake_at(self) -> datetime | None:
        times = [datetime.fromtimestamp(each, UTC) for each in self._waits + self._cut_waits if each < math.inf]
        # After an early wake, the runner may not have repeated its call yet.
        if (earlier := self._tenure.state.wake_at) and earlier > datetime.now(UTC):
            times.append(earlier)
        return min(times, default=None)

    @property
    def shortest_nap(self) -> float:
        """In seconds. A shorter wait keeps its sandbox."""
        size = self._sandbox.memory_used() + self._sandbox.disk_used()
        return max(_MIN_NAP_SECONDS, size / _NAP_BYTES_PER_SECOND)

    @contextmanager
    def working(self) -> Iterator[None]:
        """A request, or a word with the runner."""
        self._in_flight += 1
        self._stir()
        try:
            yield
        finally:
            self._in_flight -= 1
            self._stir()

    @contextmanager
    def waiting(self, until: float = math.inf) -> Iterator[None]:
        """The guest waits in a call that its runner will repeat, so it may sleep: until a Unix time, or until it is
        woken. A checkpoint cuts the call, and so cancels what is inside."""
        self._waits.append(until)
        self._look()
        try:
            yield
        finally:
            self._waits.remove(until)
            if self._sandbox.busy:
                self._cut_waits.append(until)
            else:
                self._stir()

    @contextmanager
    def linked(self, is_cut: Callable[[], bool]) -> Iterator[None]:
        """A link to a Relay node is as good as a routed port, since the node wakes the task when it is wanted."""
        self._links += 1
        try:
            yield
        finally:
            self._links -= 1
            self._had_link = is_cut()
            self._look()

    def called(self) -> None:
        """Work that takes no time, such as a packet."""
        if self._sandbox.frozen or self.may_sleep or time.monotonic() - self._called_at > _BUSY_LOOK_SECONDS / 2:
            self._stir()

    def sleep_instead(self, min_idle: float) -> bool:
        """Of a periodic snapshot. Linking again after each would count as work, and keep an agent awake for ever."""
        self._is_drowsy = self._links > 0 and self.may_sleep and self.idle_seconds >= min_idle
        return self._is_drowsy

    async def will_be_called(self) -> bool:
        """Whether it may stay asleep until a request or an alarm. Otherwise its work would be stranded."""
        if self._waits or not has_work(self._tenure.state):
            return True
        if self._asked_at < self.worked_at or time.monotonic() - self._asked_at > 1:
            await self._ask_ports()
        return self._policy.sleep_after is not None and self.idle_seconds >= _MIN_IDLE_SECONDS

    @property
    def _policy(self) -> RestPolicy:
        return rest_policy(self._tenure.state, listens=self._listens or self._links > 0 or self._had_link)

    def _stir(self) -> None:
        sandbox = self._sandbox
        self.worked_at = self._called_at = time.monotonic()
        self._is_drowsy = False
        if sandbox.ended.done():
            return
        if not self._in_flight:
            self._activity.reset()
        if sandbox.frozen or self.may_sleep or self.should_sleep:
            sandbox.freeze(False)
            self.may_sleep, self.should_sleep = False, None
            self._look()
            self._on_change()

    async def watch(self) -> None:
        self._stir()
        while not self._sandbox.ended.done():
            if not self._sandbox.busy:
                await self._observe()
            await self._look.wait(_BUSY_LOOK_SECONDS if self.idle_seconds < 1 else _IDLE_LOOK_SECONDS)

    def saved(self) -> None:
        """It runs on after a checkpoint, whose CPU time was not its own."""
        self._cut_waits.clear()
        self._had_link = False
        self._activity.reset()

    async def _ask_ports(self) -> None:
        if not self._sandbox.frozen:  # A frozen guest's ports are as they were.
            gateway = self._tenure.bindings.gateway
            ports = [DEFAULT_PORT, *(listener.port for listener in (gateway.listeners if gateway else []))]
            self._listens = await runner.listens(self._sandbox, ports)
        self._asked_at = time.monotonic()

    def _ports_are_stale(self, now: float) -> bool:
        idle, age, freeze_after = self.idle_seconds, now - self._asked_at, self._policy.freeze_after
        if not has_work(self._tenure.state) or idle < _MIN_IDLE_SECONDS or self._sandbox.frozen:
            return False
        if self._links:  # The answer would change nothing, and giving it can pass for work.
            return False
        if self._listens:  # It may have stopped, and must not then be frozen.
            return self._asked_at < self.worked_at or (freeze_after is not None and idle >= freeze_after)
        return age > min(idle / 2, _MAX_PORTS_SECONDS)

    async def _observe(self) -> None:
        sandbox, now = self._sandbox, time.monotonic()
        if not self._in_flight and self._activity.worked():
            self.worked_at = now
        if self._ports_are_stale(now):
            await self._ask_ports()
        if sandbox.busy or sandbox.ended.done():
            return
        policy, idle = self._policy, self.idle_seconds
        before = sandbox.frozen, self.may_sleep, self.should_sleep

        def is_past(seconds: float | None) -> bool:
            return seconds is not None and idle >= max(seconds, _MIN_IDLE_SECONDS)

        is_called = self._in_flight or now - self._called_at < _MIN_IDLE_SECONDS or now < self._due_until
        spare = min(self._waits) - time.time() - self.shortest_nap if self._waits else 0
        is_finishing = not self._activity.is_quiet and now - self._called_at < _FINISH_SECONDS < spare
        naps = spare > 0 and not (is_called or is_finishing)
        self.may_sleep = policy.sleep_after is not None and is_past(0)
        is_tired = is_past(policy.sleep_after) or (self._is_drowsy and self.may_sleep)
        self.should_sleep = "asked" if naps else "idle" if is_tired else None
        if is_past(policy.freeze_after) != sandbox.frozen:
            sandbox.freeze(not sandbox.frozen)
        if before != (sandbox.frozen, self.may_sleep, self.should_sleep):
            self._on_change()
