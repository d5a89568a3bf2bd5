"""A sandbox that runs a task, with everything that attends it: metadata, output, rest and the guard on memory."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from roost_domain.errors import RoostError
from roost_domain.tasks.reports import Exited
from roost_domain.tasks.state import TaskState
from roost_domain.units import format_bytes
from roost_platform.background import Background
from roost_platform.snapshots.manifest import Origin
from roost_platform.tasks.tunnel import METADATA_PORT
from roost_worker.guests import runner
from roost_worker.guests.command_watch import CommandWatch
from roost_worker.guests.configuration import configuration, secret_env
from roost_worker.guests.preparation import Preparation
from roost_worker.guests.stay import Stay
from roost_worker.host import Host
from roost_worker.metadata.server import Metadata

_KILLED, _TERMINATED = 137, 143
_FASTEST_GROWTH = 2 * 2**30
"""Bytes a second. It sets how often memory is looked at."""
_SECONDS_TO_FREE = 5


class Guest:
    def __init__(self, host: Host, stay: Stay, setup_key: str | None, on_change: Callable[[], object]) -> None:
        self.stay = stay
        self.sandbox, self.rest = stay.sandbox, stay.rest
        self.preparation = Preparation(stay, host.secrets, setup_key, on_change)
        self._host = host
        self._watch = CommandWatch(stay.sandbox, host.output, stay.state.id, stay.state.epoch, on_change)
        self._work = Background()
        self._configured: dict[str, Any] | None = None
        self._configuring = asyncio.Lock()
        self._secret_env: tuple[int, dict[str, str]] = -1, {}
        """As they were when that run began."""
        self._verdict: tuple[int, str, str] | None = None
        """Why the worker ended a run: the run, the reason and the message."""
        self._killed_for_memory = False
        stay.sandbox.ended.add_done_callback(lambda _: on_change())

    def _state(self) -> TaskState:
        return self.stay.state

    def open_wall(self) -> None:
        """Before the sandbox runs."""
        stay = self.stay
        stay.attendants += [attend(stay) for attend in self._host.attendants]
        self._work.spawn(Metadata(stay).serve(self.sandbox.listen(METADATA_PORT)))
        for attendant in stay.attendants:
            self._work.spawn(attendant.run())

    def attend(self) -> None:
        self._work.spawn(self._guard_memory())
        self._work.spawn(self.rest.watch())
        self._work.spawn(self.stay.tenure.keep_bound())

    def follow_command(self, restored: Origin | None) -> None:
        self._work.spawn(self._watch.run(restored.epoch if restored else None))

    async def close(self) -> None:
        self.sandbox.kill()
        await self.preparation.interrupt()
        await self._work.close()
        await self.sandbox.destroy()

    async def configure(self) -> int:
        """Bring the runner in line with the task, and return the run that it has begun."""
        async with self._configuring:
            state = self._state()
            if self._secret_env[0] != state.run:
                self._secret_env = state.run, await secret_env(state, self._host.secrets)
            wanted = configuration(self.stay, self._secret_env[1], prepared=self.preparation.is_done)
            if wanted != self._configured:
                await self._ask(wanted)
                self._configured = wanted
            return int(wanted["run"])

    async def end_run(self, reason: str, message: str) -> Exited:
        """Stop the command. The run is over whatever the runner says."""
        run = self._state().run
        self._verdict = run, reason, message
        await self.stop_command()
        return Exited(run, _TERMINATED, reason, message)

    async def stop_command(self) -> None:
        try:
            await self._ask({"op": "stop"})
        except RoostError:
            self.sandbox.kill()

    async def _ask(self, operation: dict[str, Any]) -> None:
        with self.rest.working():
            await runner.ask(self.sandbox, operation)

    async def settle(self) -> None:
        """Have everything reported, before the sandbox is saved or goes."""
        await asyncio.gather(self._watch.settle(), *(attendant.settle() for attendant in self.stay.attendants))

    def exit(self) -> Exited | None:
        if self._watch.exited is None:
            return None
        run, code = self._watch.exited
        if self._verdict and self._verdict[0] == run:
            return Exited(run, code, *self._verdict[1:])
        return Exited(run, code)

    def death(self) -> Exited:
        """What became of the command, given that the whole sandbox has ended."""
        run = self._state().run
        if self._killed_for_memory or self.sandbox.ran_out_of_memory():
            return Exited(run, _KILLED, "OutOfMemory", self._out_of_memory("the sandbox"))
        if self._verdict and self._verdict[0] == run:
            return Exited(run, _KILLED, *self._verdict[1:])
        return Exited(run, _KILLED, "SandboxDied", "the sandbox ended unexpectedly")

    def _out_of_memory(self, what: str) -> str:
        limit = format_bytes(self.sandbox.shape.limits.memory)
        return f"{what} ran out of memory at its limit of {limit}; raise spec.resources.limits.memory"

    async def _guard_memory(self) -> None:
        """The kernel would kill the whole sandbox, files and all. Ending the processes first spares the files."""
        sandbox, limit = self.sandbox, self.sandbox.shape.limits.memory
        while not sandbox.ended.done():
            used = sandbox.memory_used()
            if used <= limit or sandbox.busy:
                await asyncio.sleep(min(max((sandbox.hard_memory_limit - used) / _FASTEST_GROWTH, 0.02), 1))
                continue
            self._verdict = self._state().run, "OutOfMemory", self._out_of_memory("the command")
            with suppress(RoostError, TimeoutError):
                async with asyncio.timeout(_SECONDS_TO_FREE):
                    await self._ask({"op": "kill"})
                    while sandbox.memory_used() > limit:
                        await asyncio.sleep(0.05)
                    continue
            if not sandbox.busy:
                self._killed_for_memory = True
                sandbox.kill()
                return
