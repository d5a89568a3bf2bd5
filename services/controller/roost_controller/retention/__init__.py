"""Purges what ended long ago. The read models propose, the log confirms, and a tombstone decides.

Any number of replicas may run. Each reads the last tombstone before it looks at anything, so one that decided on
old facts cannot append its own.
"""

import logging
from datetime import UTC, datetime, timedelta
from typing import Any

import asyncpg
from prometheus_client import Counter
from pydantic import Field, field_validator

from roost_controller.acting import CONTROLLER
from roost_controller.retention.candidates import candidates
from roost_controller.retention.cutting import Cutting
from roost_domain.errors import UnavailableError
from roost_platform.commits import kind_of
from roost_platform.reads import Reads
from roost_platform.settings import Settings
from roost_platform.shell import Service
from roost_platform.streams import Stream
from roost_platform.tombstones import Tombstones

logger = logging.getLogger(__name__)
_PURGED = Counter("roost_retention_purged", "Subjects of the log that this process purged or shortened.", ["kind"])
_PASSES = Counter("roost_retention_passes", "Passes of retention.", ["result"])
_FOR_EVER_DAYS = 36_500
_PASSES_PER_PERIOD = 10
_SHORTEST_REST, _LONGEST_REST = 0.5, 600
_EVENTS_AT_ONCE = 100_000
"""The projector deletes a tombstone's rows in one transaction."""


class RetentionSettings(Settings):
    retention_days: float = Field(30, description="How long what has ended is kept.")

    @field_validator("retention_days")
    @classmethod
    def _check_days(cls, days: float) -> float:
        if not days > 0:
            raise ValueError("give a number of days above 0, such as 30 or 0.5, or inf to keep everything")
        return days


def start_retention(service: Service[Any], pool: asyncpg.Pool, settings: RetentionSettings) -> None:
    period = timedelta(days=min(settings.retention_days, _FOR_EVER_DAYS))
    rest = min(max(period.total_seconds() / _PASSES_PER_PERIOD, _SHORTEST_REST), _LONGEST_REST)
    retention = Retention(service.log, pool)

    async def run() -> None:
        try:
            await retention.purge(datetime.now(UTC) - period)
        except UnavailableError as error:
            _PASSES.labels("postponed").inc()
            logger.warning("retention is postponed: %s", error)
        else:
            _PASSES.labels("done").inc()

    service.background.every(rest, run)


class Retention:
    def __init__(self, log: Stream, pool: asyncpg.Pool) -> None:
        self._log = log
        self._reads = Reads(log, pool)
        self._tombstones = Tombstones(log)

    async def purge(self, cutoff: datetime) -> None:
        """One pass over what ended before `cutoff`. It gives way to another replica's."""
        last, after = await self._tombstones.last(), 0
        await self._tombstones.carry_out(last)  # Its writer may have died.
        while True:
            async with self._reads.current() as connection:
                page = await candidates(connection, cutoff, after)
            if not page:
                return
            cutting, events = Cutting(self._log, cutoff), 0
            for each in page:
                after = each.sequence
                if (
                    not each.is_needed
                    and await cutting.add(each)
                    and (events := events + each.events) > _EVENTS_AT_ONCE
                ):
                    break
            if cuts := cutting.cuts:
                if (appended := await self._tombstones.append(last, cuts, CONTROLLER.principal)) is None:
                    return
                await self._tombstones.carry_out(last := appended)
                for subject in cutting.in_log:
                    _PURGED.labels(kind_of(subject)).inc()
                logger.info("purged %d subjects that ended before %s", len(cutting.in_log), f"{cutoff:%FT%TZ}")
