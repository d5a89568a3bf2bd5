"""Tells metrics, the log, OpenTelemetry and the session's subject of each message that is stored.

The subject hears in batches: waking NATS for each message would delay its delivery.
"""

import asyncio
import logging
from datetime import UTC, datetime

from prometheus_client import Counter

from roost_contracts.contracts.records import message_event
from roost_contracts.traffic.drops import ids_of
from roost_domain.relay.envelope import Parsed
from roost_platform import telemetry
from roost_platform.background import Background
from roost_platform.bus import Bus
from roost_platform.repository import span_attributes

logger = logging.getLogger(__name__)
_MESSAGES = Counter("roost_relay_messages", "Messages that were stored for a party.")
GATHER_SECONDS = 0.1
MAX_UNTOLD = 64


class Announcer:
    def __init__(self, bus: Bus, background: Background) -> None:
        self._bus = bus
        self._background = background
        self._untold: list[tuple[Parsed, datetime]] = []

    async def add(self, message: Parsed, sender_role: str) -> None:
        body, now = message.body, datetime.now(UTC)
        _MESSAGES.inc()
        if logger.isEnabledFor(logging.DEBUG):
            with telemetry.logging_with(**ids_of(body)):
                logger.debug(
                    "contract %s: a message from the %s to the %s", body.contract_id, sender_role, body.receiver
                )
        if telemetry.is_exporting():
            event = message_event(message, now)
            attributes = span_attributes(event, "contract", body.contract_id)
            telemetry.export_message(event.type, event.session_id, event.span_id, event.causality_id, attributes)
        self._untold.append((message, now))
        if len(self._untold) == 1:
            self._background.spawn(self._tell_soon())
        elif len(self._untold) >= MAX_UNTOLD:
            await self._tell()

    async def _tell_soon(self) -> None:
        await asyncio.sleep(GATHER_SECONDS)
        await self._tell()

    async def _tell(self) -> None:
        untold, self._untold = self._untold, []
        for message, time in untold:
            event = message_event(message, time)
            await self._bus.announce(f"roost.session.{event.session_id}", event.as_bytes())
