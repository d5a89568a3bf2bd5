"""One worker's connection, as the api relays it, and the work that the worker has been given."""

import asyncio
import secrets
import time
from typing import Any

from roost_domain.events import Record
from roost_domain.workflows import protocol
from roost_platform import frames
from roost_platform.repository import Cause
from roost_platform.tasks.tunnel import Tunnel
from roost_platform.workflows.presence import Admission


class Session:
    def __init__(self, tunnel: Tunnel, admission: Admission, hello: protocol.Hello) -> None:
        self.id = secrets.token_hex(8)
        self.atespace = admission.atespace
        self.cause = Cause(admission.principal, root=False)
        self.max_open_runs = admission.max_open_runs
        self.hello = hello
        self.lanes = hello.lanes(self.atespace)
        self.free_decisions = hello.max_decisions
        self.free_attempts = hello.max_activities
        self.queries: dict[int, asyncio.Future[Any]] = {}
        self.heard = time.monotonic()
        self.is_open = True
        self._tunnel = tunnel
        self._outbox: list[bytes] = []

    def room_in(self, lane: str) -> int:
        return self.free_decisions if lane[0] == "w" else self.free_attempts

    def send(self, message: Record) -> None:
        """What is sent in one turn of the loop travels in one frame."""
        if not self._outbox:
            asyncio.get_running_loop().call_soon(self.flush)
        self._outbox.append(message.as_bytes())

    def flush(self) -> None:
        messages, self._outbox = self._outbox, []
        if not self._tunnel.writer.is_closing():
            for each in protocol.frames(messages):
                self._tunnel.writer.write(frames.frame(frames.Kind.CONTROL, each))

    def hang_up(self) -> None:
        """The worker connects again and says what it has. That settles whatever is in doubt."""
        self.is_open = False
        self._tunnel.close()
