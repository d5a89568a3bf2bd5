"""Which workflows services run, and what their workers can do. Each says so once a second, and when it changes."""

import time
from collections.abc import Callable
from contextlib import AsyncExitStack
from typing import Any

from nats.aio.msg import Msg

from roost_domain.events import Record
from roost_domain.workflows.facts import RunRef
from roost_domain.workflows.protocol import Blocked
from roost_platform.bus import Bus

PRESENT = "roost.workflows.present"
ROLL_CALL = "roost.workflows.roll-call"
BLOCKED = "roost.workflows.blocked"
KEY_PURPOSE = "workflow sessions"
_SILENT_SECONDS = 3
_PAUSED_SECONDS = 2


class Station(Record):
    """One workflows service."""

    id: str
    address: str
    lanes: frozenset[str] = frozenset()
    workers: frozenset[str] = frozenset()
    open_runs: int = 0
    leaving: bool = False


class Admission(Record):
    """The api's word that a worker's token is good."""

    atespace: str
    principal: str
    max_open_runs: int = 0
    """The api's limit, which holds for eager starts too."""


class BlockedWorker(Record):
    atespace: str
    session: str
    blocked: Blocked


class QueryCall(Record):
    lane: str
    run: RunRef
    through: int
    name: str
    args: list[Any]


def query_subject(station_id: str) -> str:
    return f"roost.workflows.query.{station_id}"


class Presence:
    def __init__(self, bus: Bus, on_change: Callable[[], object] = lambda: None) -> None:
        self._bus = bus
        self._on_change = on_change
        self.stations: dict[str, Station] = {}
        self._heard: dict[str, float] = {}
        self._checked = self._listening_since = time.monotonic()

    async def start(self, exits: AsyncExitStack) -> None:
        await exits.enter_async_context(self._bus.listening(PRESENT, self._hear))
        self._checked = self._listening_since = time.monotonic()
        await self._bus.announce(ROLL_CALL, b"")

    def _hear(self, message: Msg) -> None:
        self.note(Station.model_validate_json(message.data))

    def note(self, station: Station) -> None:
        before = self.stations.pop(station.id, None)
        self._heard.pop(station.id, None)
        if not station.leaving:
            self.stations[station.id], self._heard[station.id] = station, time.monotonic()
        if before is None or station.leaving or before.lanes != station.lanes:
            self._on_change()

    @property
    def has_heard_all(self) -> bool:
        """Whether this process has listened for long enough to say that a service is gone."""
        return self._checked - self._listening_since > _SILENT_SECONDS

    def forget_silent(self) -> None:
        """Call it several times a second."""
        now = time.monotonic()
        if now - self._checked > _PAUSED_SECONDS or not self._bus.nats.is_connected:
            self._listening_since = now
        self._checked = now
        if not self.has_heard_all:
            return
        for name in [name for name, heard in self._heard.items() if now - heard > _SILENT_SECONDS]:
            self.note(Station(id=name, address="", leaving=True))

    def serving(self, lane: str) -> list[Station]:
        return [each for each in self.stations.values() if lane in each.lanes]
