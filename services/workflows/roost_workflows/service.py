"""Wires the workflows service together. Any number may run. None owns a run, and none needs Postgres."""

import asyncio
import secrets
from functools import partial

from prometheus_client import Gauge
from pydantic import Field

from roost_domain.workflows.agenda import Agenda
from roost_domain.workflows.evolve import RUN
from roost_platform import shell, tls
from roost_platform.feed import Feed
from roost_platform.repository import Key
from roost_platform.settings import Settings
from roost_platform.tasks import tunnel
from roost_platform.tasks.output import Output
from roost_platform.tasks.reach import Reach
from roost_platform.workflows import presence
from roost_platform.workflows.presence import Presence, QueryCall, Station
from roost_platform.workflows.runs import AGENDA, Runs
from roost_workflows.beats import Beats
from roost_workflows.board import Board, Entry
from roost_workflows.clock import Clock
from roost_workflows.dispatcher import Dispatcher
from roost_workflows.door import Door
from roost_workflows.errands import Errands
from roost_workflows.intake import Intake
from roost_workflows.task_calls import TaskCalls
from roost_workflows.task_steps import TaskSteps

_OPEN = Gauge("roost_workflow_open_runs", "Open runs in the whole cluster.")
_STALLED = Gauge("roost_workflow_stalled_runs", "Runs in the whole cluster that wait for fixed code.")
_READY = Gauge("roost_workflow_ready_runs", "Runs in the whole cluster with work that waits for a worker.", ["kind"])
_WORKERS = Gauge("roost_workflow_workers", "SDK workers connected to this service.")
_TICK_SECONDS = 0.25


class WorkflowsSettings(Settings):
    workflows_address: str | None = Field(None, description="HOST:PORT for an api on another machine to connect to.")
    workflow_lease_seconds: float = Field(10, ge=2, description="How long a silent SDK worker keeps its activities.")


class _Workflows:
    def __init__(self, service: shell.Service[WorkflowsSettings], reach: Reach, output: Output, beats: Beats) -> None:
        settings, background = service.settings, service.background
        self._service = service
        self._id = secrets.token_hex(8)
        self.address = service.bus.reachable_at(settings.workflows_address or f"@roost-workflows-{self._id}")
        self._needs_sharing = True
        self.presence = Presence(service.bus, self._on_stations)
        runs, lease = Runs(service.log), settings.workflow_lease_seconds
        self.board = Board(self._id, self.presence)
        self.dispatcher = Dispatcher(runs, self.board, background, self._on_post)
        steps, calls = TaskSteps(reach.tasks, output, reach.census), TaskCalls(self._id, reach, self.presence)
        self.errands = Errands(runs, self.board, steps, calls, background)
        self.clock = Clock(runs, self.board, self.dispatcher, self.errands, beats, self.presence, lease)
        key = settings.derive_key(presence.KEY_PURPOSE)
        intake = Intake(runs, self.board, self.dispatcher, reach.ceilings)
        self.door = Door(key, lease, self.dispatcher, intake, self.clock, beats, background, self.announce_soon)
        self.query_subject = presence.query_subject(self._id)
        self._leaving = False

    def hear(self, subject: str, sequence: int, headers: dict[str, str]) -> None:
        _, _, kind, *key, _ = subject.split(".")
        if kind == RUN.kind:
            agenda = Agenda.decode(headers.get(AGENDA, ""))
            self.dispatcher.hear(tuple(key), sequence, agenda)
            if agenda.is_open:
                return
        self.errands.touched((kind, *key))

    async def forget_purged(self) -> None:
        """Runs that closed, and were purged, while this service was cut off."""
        log = self._service.log
        for key, sequence in [(key, entry.sequence) for key, entry in self.board.entries.items()]:
            if await log.last(".".join((log.prefix, RUN.kind, *key, "*"))) is None:
                self.dispatcher.hear(key, sequence + 1, Agenda())

    def _on_post(self, key: Key, entry: Entry) -> None:
        self.errands.on_post(key, entry)
        if entry.alarm:
            self.clock.on_alarm(entry.alarm)

    def _on_stations(self) -> None:
        self._needs_sharing = True

    def _station(self) -> Station:
        return Station(
            id=self._id,
            address=self.address,
            lanes=frozenset(self.dispatcher.lanes),
            workers=frozenset(self.door.sessions),
            open_runs=len(self.board.entries),
            leaving=self._leaving,
        )

    def announce_soon(self) -> None:
        self.presence.note(self._station())
        if not self._leaving:
            self._service.background.spawn(self.announce())

    async def announce(self) -> None:
        self.presence.note(station := self._station())
        await self._service.bus.announce(presence.PRESENT, station.model_dump_json().encode())

    async def leave(self) -> None:
        self._leaving = True
        await self.announce()

    async def tick(self) -> None:
        await asyncio.sleep(_TICK_SECONDS)  # First, so that the other services have answered the roll call.
        is_connected = self._service.bus.nats.is_connected
        self.presence.forget_silent()
        if self._needs_sharing and is_connected:
            self._needs_sharing = False
            self.board.share_out()
            self.errands.share_out()
        self.door.hang_up_on_silent()
        self.clock.watch_leases(can_hear=is_connected)
        self.dispatcher.tick()

    def ready_runs(self, initial: str) -> int:
        lanes = [waiting for lane, waiting in self.board.waiting.items() if lane[0] == initial]
        return sum(len(each.mine) + len(each.others) for each in lanes)


async def _start(service: shell.Service[WorkflowsSettings]) -> None:
    bus, exits, background = service.bus, service.exits, service.background
    reach = await Reach.start(service, "workflows")
    whole = _Workflows(service, reach, await Output.open(bus), await Beats.open(bus))
    feed = Feed(service.log, whole.hear, whole.forget_purged)
    await feed.start(exits, RUN.kind)
    await whole.presence.start(exits)
    await exits.enter_async_context(bus.listening(presence.BLOCKED, whole.door.hear_blocked))
    await exits.enter_async_context(bus.answering(whole.query_subject, QueryCall, whole.door.query))
    exits.push_async_callback(background.close)
    listener = await tunnel.serve(whole.door.admit, whole.address, tls.for_services(service.settings), limit=2**20)
    exits.callback(listener.close)
    await exits.enter_async_context(bus.listening(presence.ROLL_CALL, lambda _: whole.announce_soon()))
    await whole.announce()
    exits.push_async_callback(whole.leave)
    background.every(0, feed.catch_up)
    background.every(0, whole.tick)
    background.every(1, whole.announce)
    background.every(1, partial(whole.clock.run, background))
    entries = whole.board.entries
    _OPEN.set_function(lambda: sum(each.agenda.is_open for each in entries.values()))
    _STALLED.set_function(lambda: sum(each.agenda.stalled for each in entries.values()))
    _READY.labels("decision").set_function(partial(whole.ready_runs, "w"))
    _READY.labels("activity").set_function(partial(whole.ready_runs, "a"))
    _WORKERS.set_function(lambda: len(whole.door.sessions))


def main() -> None:
    shell.run("workflows", WorkflowsSettings, _start)
