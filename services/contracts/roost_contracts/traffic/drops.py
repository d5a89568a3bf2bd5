"""What was dropped, and why. Only operators see it."""

import logging
import time
from collections import Counter, deque

import prometheus_client

from roost_contracts.storage import now_ms
from roost_domain.relay.envelope import DropError
from roost_domain.relay.link_pb2 import Body
from roost_domain.relay.resources import Drop, DropsView
from roost_platform import telemetry

logger = logging.getLogger(__name__)
_DROPS = prometheus_client.Counter("roost_relay_drops", "Envelopes that were dropped.", ["reason"])
RECENT = 200
_LOGGED_A_SECOND = 20


def ids_of(body: Body) -> dict[str, str]:
    return {"session_id": body.session_id.hex(), "span_id": body.span_id.hex(), "causality_id": body.causality_id.hex()}


class Drops:
    def __init__(self) -> None:
        self._counts: Counter[str] = Counter()
        self._recent: deque[Drop] = deque(maxlen=RECENT)
        self._logged: deque[float] = deque([0.0], maxlen=_LOGGED_A_SECOND)

    def add(self, error: DropError, body: Body | None = None, sender: str = "") -> None:
        self._counts[error.reason] += 1
        _DROPS.labels(error.reason).inc()
        body = body or Body(sender=sender)
        claims = {"sender": body.sender, "contract_id": body.contract_id, "session_id": body.session_id.hex()}
        self._recent.appendleft(Drop(time=now_ms(), reason=error.reason, detail=error.detail, **claims))
        if len(self._logged) < _LOGGED_A_SECOND or time.monotonic() - self._logged[0] > 1:
            self._logged.append(time.monotonic())
            with telemetry.logging_with(**ids_of(body), sender=body.sender):
                logger.info("dropped an envelope: %s", error)

    def view(self) -> DropsView:
        return DropsView(counts=dict(self._counts), recent=list(self._recent))
