"""Leases, with no clock shared between machines.

The owner renews with a conditional append, and trusts the lease for its length from the moment it sent the renewal.
An observer that has seen no renewal for longer than that, by its own clock, ends the lease with a conditional append
of its own. So the owner has stopped before anyone takes over, and a late renewal fails.
"""

import logging
import secrets
import time
from collections.abc import Callable
from typing import Literal, Self

from roost_domain.errors import UnavailableError
from roost_domain.events import Record
from roost_domain.resources import check_name
from roost_platform.bus import Bus
from roost_platform.streams import Message, SequenceConflictError, Stream

logger = logging.getLogger(__name__)
_CLOCK_DRIFT = 1.1
_MAX_SESSIONS = 256


def _now() -> float:
    # Unlike the monotonic clock, this one counts while the machine sleeps.
    return time.clock_gettime(time.CLOCK_BOOTTIME)


class LeaseRecord(Record):
    format: Literal[1] = 1
    home: str
    """Names the owner's directory. Only a process with the same one may carry on a lease that is not over."""
    sessions: list[str]
    """The owner's processes that may still hold something. Empty once the lease is over."""
    seconds: float


class Leases:
    def __init__(self, stream: Stream, group: str) -> None:
        self._stream = stream
        self._prefix = f"{stream.prefix}.{group}"
        self._seen: dict[str, tuple[int, float]] = {}
        self._looked = 0.0

    @classmethod
    async def open(cls, bus: Bus, group: str) -> Self:
        stream = Stream(bus, "leases")
        await stream.ensure(max_msgs_per_subject=1)
        return cls(stream, group)

    async def read(self, name: str) -> tuple[int, LeaseRecord | None]:
        message = await self._stream.last(f"{self._prefix}.{check_name(name)}")
        return (message.sequence, LeaseRecord.model_validate_json(message.data)) if message else (0, None)

    async def write(self, name: str, record: LeaseRecord, expected: int) -> int:
        headers = {"Nats-Expected-Last-Subject-Sequence": str(expected)}
        subject = f"{self._prefix}.{check_name(name)}"
        return await self._stream.append(subject, record.model_dump_json().encode(), headers)

    async def is_over(self, name: str, session: str) -> bool:
        _, record = await self.read(name)
        return record is None or session not in record.sessions

    async def end_silent(self) -> set[str]:
        """End every lease that has run out, and return the sessions that are left. Call it about once a second."""
        started = _now()
        if self._stream.bus.replicas > 1:  # A replica answers the next call even while no renewal can be stored.
            await self._stream.last_sequence()
        messages = await self._stream.last_of_each(f"{self._prefix}.*")
        # After a gap in which NATS may have been away, owners get their full time again.
        seen = self._seen if _now() - self._looked < 3 else {}
        self._seen, self._looked = {}, _now()
        sessions: set[str] = set()
        for message in messages:
            record = LeaseRecord.model_validate_json(message.data)
            sequence, since = seen.get(message.subject, (0, 0.0))
            if sequence != message.sequence:
                since = self._looked
            self._seen[message.subject] = (message.sequence, since)
            silent = record.sessions and started - since > record.seconds * _CLOCK_DRIFT
            if not (silent and await self._end(message, record)):
                sessions.update(record.sessions)
        return sessions

    async def _end(self, message: Message, record: LeaseRecord) -> bool:
        name = message.subject.rpartition(".")[2]
        try:
            await self.write(name, record.model_copy(update={"sessions": []}), message.sequence)
        except SequenceConflictError:
            return False
        logger.warning("the lease of %s has run out", name)
        return True


class Lease:
    """The owner's side."""

    def __init__(self, leases: Leases, name: str, home: str, seconds: float, on_lost: Callable[[], object]) -> None:
        self.session = secrets.token_hex(8)
        self._leases = leases
        self._name = name
        self._record = LeaseRecord(home=home, sessions=[self.session], seconds=seconds)
        self._on_lost = on_lost
        self._sequence = 0
        self._until = 0.0

    @property
    def valid(self) -> bool:
        return _now() < self._until

    def check(self) -> None:
        if not self.valid:
            raise UnavailableError("the worker has lost touch with Roost; try again shortly")

    async def acquire(self) -> None:
        """Take the lease, keeping alive what earlier processes in the same home still hold."""
        self._sequence, found = await self._leases.read(self._name)
        if found and found.sessions and found.home != self._record.home:
            raise UnavailableError(f"another worker is named {self._name}; waiting for its lease to end")
        earlier = [each for each in (found.sessions if found else []) if each != self.session]
        self._keep([*earlier[-_MAX_SESSIONS:], self.session])
        try:
            await self._write()
        except SequenceConflictError:
            raise UnavailableError(f"the lease of {self._name} changed while it was being taken") from None

    def forget_earlier_sessions(self) -> None:
        if self._record.sessions:
            self._keep([self.session])

    async def renew(self) -> None:
        try:
            await self._write()
        except SequenceConflictError:
            # Either it was ended, or the last renewal's acknowledgement was lost.
            sequence, found = await self._leases.read(self._name)
            if found and self.session in found.sessions[-1:]:
                self._sequence = sequence
                await self.renew()
            else:
                self._until = 0
                self._on_lost()

    async def release(self) -> None:
        self._until = 0
        sequence, found = await self._leases.read(self._name)
        if found and self.session in found.sessions[-1:]:
            await self._leases.write(self._name, found.model_copy(update={"sessions": []}), sequence)

    def _keep(self, sessions: list[str]) -> None:
        self._record = self._record.model_copy(update={"sessions": sessions})

    async def _write(self) -> None:
        sent = _now()
        self._sequence = await self._leases.write(self._name, self._record, self._sequence)
        self._until = sent + self._record.seconds
