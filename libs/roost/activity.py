"""Activities: the functions in which a workflow touches the world. Each runs at least once.

An `async def` runs on the worker's event loop, and a plain `def` in a thread.
"""

import asyncio
import logging
import threading
from collections.abc import Callable, MutableMapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any, TypeVar, overload

from roost import _definitions, _payloads
from roost.exceptions import CancelledError
from roost_domain.errors import InvalidError

__all__ = [
    "Info",
    "defn",
    "heartbeat",
    "in_activity",
    "info",
    "is_cancelled",
    "is_worker_shutdown",
    "logger",
    "wait_for_cancelled_sync",
]
F = TypeVar("F", bound=Callable[..., Any])


@dataclass(frozen=True)
class Info:
    activity_id: str
    """The same in every attempt, and unique among all runs. Use it as an idempotency key."""
    activity_type: str
    attempt: int
    """From 1. An attempt that is delivered again, because its worker vanished, keeps its number."""
    heartbeat_details: Sequence[Any]
    """What an earlier attempt last passed to `heartbeat`, as plain data."""
    task_queue: str
    atespace: str
    workflow_id: str
    workflow_run_id: str
    workflow_type: str
    scheduled_time: datetime
    started_time: datetime
    start_to_close_timeout: timedelta | None
    schedule_to_close_timeout: timedelta | None
    heartbeat_timeout: timedelta | None


@dataclass
class _Context:
    info: Callable[[], Info]
    beat: Callable[[list[Any]], object]
    stopping: threading.Event
    cancelled: threading.Event
    is_threaded: bool = False
    loop: asyncio.AbstractEventLoop | None = None
    """The one that runs in a plain activity's thread, if a test calls it there."""
    attempt: tuple[str, int, int] | None = None
    flush_beat: Callable[[], None] = lambda: None
    """Sends a heartbeat that is being held back. A test environment needs it before time skips."""


_context: ContextVar[_Context] = ContextVar("roost_activity")


def _current() -> _Context:
    if (context := _context.get(None)) is None:
        raise InvalidError("this works only inside an activity that a Worker runs", code="not_in_activity")
    return context


@overload
def defn(function: F, /) -> F: ...
@overload
def defn(*, name: str | None = None) -> Callable[[F], F]: ...
def defn(function: F | None = None, /, *, name: str | None = None) -> F | Callable[[F], F]:
    """Mark a function or method as an activity."""

    def decorate(function: F) -> F:
        return _definitions.mark(function, "activity", name)

    return decorate(function) if function else decorate


def in_activity() -> bool:
    return _context.get(None) is not None


def info() -> Info:
    return _current().info()


def heartbeat(*details: Any) -> None:
    """Say that the attempt is alive, and how far it has got. In a thread, this is where a cancellation is raised."""
    context = _current()
    context.beat(_payloads.encode(details, "the heartbeat's details"))
    if context.is_threaded and context.cancelled.is_set() and asyncio._get_running_loop() is context.loop:
        raise CancelledError("the attempt was cancelled")


def is_cancelled() -> bool:
    """Whether the attempt should stop: it was cancelled, it timed out, or its run has closed."""
    return _current().cancelled.is_set()


def wait_for_cancelled_sync(timeout: timedelta | float | None = None) -> None:
    """For threads: sleep, but no longer than the attempt is wanted."""
    _current().cancelled.wait(_payloads.seconds(timeout))


def is_worker_shutdown() -> bool:
    """Whether the worker is stopping, and waits for the attempt only a little longer."""
    return _current().stopping.is_set()


class _Logger(logging.LoggerAdapter[logging.Logger]):
    def process(self, msg: Any, kwargs: MutableMapping[str, Any]) -> tuple[Any, MutableMapping[str, Any]]:
        if in_activity():
            known = info()
            ids = {"workflow_id": known.workflow_id, "run_id": known.workflow_run_id, "attempt": known.attempt}
            kwargs["extra"] = ids | {"activity_type": known.activity_type} | (kwargs.get("extra") or {})
        return msg, kwargs


logger: logging.LoggerAdapter[logging.Logger] = _Logger(logging.getLogger("roost.activity"))
"""Its records carry `workflow_id`, `run_id`, `activity_type` and `attempt`."""
