"""A NATS connection that leaves a server which is of no use. One that hangs, or has lost its peers, closes nothing."""

import logging
import time

from roost_platform.wire import QuickClient

logger = logging.getLogger(__name__)


class Connection(QuickClient):
    _trusted_at = 0.0

    def trust(self) -> None:
        """Its server has just stored something, so it has a majority with it."""
        self._trusted_at = time.monotonic()

    async def doubt(self, patience: float) -> None:
        """JetStream has failed. Go to the next server, unless this one is new or has just shown that it works."""
        if self.is_connected and time.monotonic() - self._trusted_at >= patience:
            logger.warning("JetStream does not answer through this NATS server; trying the next")
            await self.force_reconnect()

    async def _attempt_reconnect(self) -> None:
        # nats-py first waits for an orderly close, which with TLS and a silent server takes 30 s.
        if writer := getattr(self._transport, "_io_writer", None):
            writer.transport.abort()
        self.options["dont_randomize"] = True  # So the server that was left comes last.
        await super()._attempt_reconnect()

    async def _process_connect_init(self) -> None:
        await super()._process_connect_init()
        self.trust()
