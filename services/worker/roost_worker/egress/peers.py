"""Connections to `NAME.task.internal`: another task in the same atespace, reached and woken as the router would."""

import asyncio
import socket
from collections import Counter
from contextlib import ExitStack, suppress

from roost_domain.config.checks import TASK_DOMAIN
from roost_domain.errors import ForbiddenError, NotFoundError
from roost_domain.resources import check_name
from roost_domain.tasks.family import is_hidden_from
from roost_domain.tasks.state import TaskState
from roost_platform.background import Background, cancel
from roost_platform.repository import Cause, Head
from roost_platform.tasks.listeners import Listeners
from roost_platform.tasks.reach import Reach
from roost_platform.tasks.tunnel import DEFAULT_PORT, Target, Tunnel
from roost_worker.egress.sockets import READ_BYTES

MAIN_PORTS = (80, DEFAULT_PORT)
"""Both mean $PORT, so a task's metadata server is out of other tasks' reach."""
MAX_TUNNELS = 64
"""For one caller. Each keeps a task awake, or has a place among the requests that wait for a slot."""


class Peers:
    def __init__(self, reach: Reach, listeners: Listeners, background: Background) -> None:
        self._reach = reach
        self._listeners = listeners
        self._background = background
        self._tunnels: Counter[str] = Counter()

    async def dial(self, caller: TaskState, cause: Cause, host: str, port: int) -> socket.socket:
        """The other task stays awake until the socket is closed."""
        try:
            key = caller.atespace, check_name(host.removesuffix(TASK_DOMAIN))
        except ValueError:
            raise NotFoundError(f"{host} names no task; write NAME{TASK_DOMAIN}") from None
        if self._tunnels[caller.id] >= MAX_TUNNELS:
            raise ForbiddenError(f"the task has {MAX_TUNNELS} connections to other tasks open", code="egress_denied")
        with ExitStack() as exits:
            self._tunnels[caller.id] += 1
            exits.callback(self._release, caller.id)
            tunnel = await self._open(caller, cause, key, port)
            exits.callback(tunnel.writer.close)
            _check_visible(self._reach.tasks.cached(key), caller)  # The name may have changed hands during the wake.
            near, far = socket.socketpair(type=socket.SOCK_STREAM | socket.SOCK_NONBLOCK)
            held = exits.pop_all()
        self._background.spawn(_join(far, tunnel)).add_done_callback(lambda _: held.close())
        return near

    def _release(self, caller_id: str) -> None:
        self._tunnels -= Counter([caller_id])  # This also drops an entry that reaches 0.

    async def _open(self, caller: TaskState, cause: Cause, key: tuple[str, str], port: int) -> Tunnel:
        _check_visible(await self._reach.tasks.load(key), caller)
        if port in MAIN_PORTS:
            port = DEFAULT_PORT
        elif port not in await self._listeners.of(key):
            raise ForbiddenError(f"not among the listeners of the Gateway of task {key[1]}", code="egress_denied")
        return await self._reach.open(key, Target(port=port), cause.principal, cause.event)


def _check_visible(head: Head[TaskState] | None, caller: TaskState) -> None:
    if head and head.state and is_hidden_from(head.state, caller):
        raise ForbiddenError(f"task {head.state.name} is a child in another task's tree", code="egress_denied")


async def _join(sock: socket.socket, tunnel: Tunnel) -> None:
    """A tunnel has no half-close, so the first end of either side is the end."""
    loop = asyncio.get_running_loop()

    async def there() -> None:
        with suppress(OSError):
            while (data := await loop.sock_recv(sock, READ_BYTES)) and not tunnel.writer.is_closing():
                tunnel.writer.write(data)
                await tunnel.writer.drain()

    async def back() -> None:
        with suppress(OSError):
            while data := await tunnel.reader.read(READ_BYTES):
                await loop.sock_sendall(sock, data)

    both = asyncio.create_task(there()), asyncio.create_task(back())
    try:
        await asyncio.wait(both, return_when=asyncio.FIRST_COMPLETED)
    finally:
        tunnel.writer.close()
        await cancel(*both)
        sock.close()
