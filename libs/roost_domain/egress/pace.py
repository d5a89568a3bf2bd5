"""When a connection counts as work. Times here are seconds on any one clock."""

ANSWER_SECONDS, QUIET_SECONDS = 120.0, 2.0
_TLS_HANDSHAKE = b"\x16\x03"
_MAX_TICKET_BYTES = 600


def is_tls(opening: bytes) -> bool:
    return opening.startswith(_TLS_HANDSHAKE)


class Exchange:
    """A connection whose bytes are opaque. It is work from when the guest speaks until the answer has gone quiet."""

    def __init__(self, now: float) -> None:
        self.busy_until = now + QUIET_SECONDS
        self._is_tls: bool | None = None
        self._turns = 0
        self._guest_spoke_last = False

    def sent(self, data: bytes, now: float) -> None:
        if self._is_tls is None:
            self._is_tls = is_tls(data)
        self._turns += not self._guest_spoke_last
        self._guest_spoke_last = True
        self.busy_until = now + ANSWER_SECONDS

    def received(self, data: bytes, now: float) -> None:
        # TLS 1.3's session tickets cross the first request on the wire, and are not its answer.
        is_ticket = self._is_tls and self._turns == 2 and self._guest_spoke_last and len(data) <= _MAX_TICKET_BYTES
        self._guest_spoke_last = False
        if not is_ticket:
            self.busy_until = now + QUIET_SECONDS

    def ended(self, now: float) -> None:
        """The other end has said all that it will."""
        self.busy_until = min(self.busy_until, now + QUIET_SECONDS)
