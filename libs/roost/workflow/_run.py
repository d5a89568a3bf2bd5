"""What workflow code knows of its own run, and how it waits, varies and goes on."""

import asyncio
import logging
import uuid
from collections.abc import Awaitable, Callable, Iterable, Iterator, MutableMapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from datetime import datetime, timedelta
from random import Random
from typing import Any, NoReturn, TypeVar

from roost import _payloads
from roost._definitions import signature_of
from roost._payloads import UNSET
from roost.workflow._instance import ContinueAsNewError, current
from roost.workflow._loop import Loop
from roost_domain.errors import InvalidError
from roost_domain.workflows import facts
from roost_domain.workflows.steps import Launch

T = TypeVar("T")
DEFAULT_VERSION = -1


@dataclass(frozen=True)
class ParentInfo:
    workflow_id: str
    run_id: str


@dataclass(frozen=True)
class Info:
    atespace: str
    workflow_id: str
    run_id: str
    workflow_type: str
    task_queue: str
    start_time: datetime
    parent: ParentInfo | None
    continued_run_id: str | None
    cron_schedule: str | None

    def get_current_history_length(self) -> int:
        """Of the events that the code has seen or caused. The stored history also has bookkeeping."""
        return current().length

    def is_continue_as_new_suggested(self) -> bool:
        """Whether the history has reached a fifth of its limits."""
        return current().crowded


def info() -> Info:
    instance = current()
    started = instance.started
    return Info(
        atespace=started.atespace,
        workflow_id=started.workflow_id,
        run_id=started.run_id,
        workflow_type=started.launch.workflow_type,
        task_queue=started.launch.task_queue,
        start_time=instance.started_at,
        parent=ParentInfo(started.parent.workflow_id, started.parent.run_id) if started.parent else None,
        continued_run_id=started.previous_run_id,
        cron_schedule=started.launch.cron_schedule,
    )


def in_workflow() -> bool:
    return isinstance(asyncio._get_running_loop(), Loop)


def now() -> datetime:
    """In UTC, from the history. It stands still while the code runs."""
    return current().now


def time() -> float:
    return current().seconds


def random() -> Random:
    """Seeded from the run's id, which is no secret."""
    instance = current()
    return Random() if instance.is_frozen else instance.random  # Replay passes over a side effect's draws.


def uuid4() -> uuid.UUID:
    return uuid.UUID(int=random().getrandbits(128), version=4)


def get_last_completion_result(type_hint: Any = Any) -> Any:
    """Under a cron schedule, what the last run that completed returned, or None."""
    result = current().started.last_result
    return None if result is None else _payloads.decode(result, type_hint, "the last run's result")


def all_handlers_finished() -> bool:
    """Wait for this before returning, if signal handlers await anything."""
    return not current().unfinished_handlers


async def sleep(duration: timedelta | float) -> None:
    await asyncio.sleep(_payloads.seconds(duration) or 0)


async def wait_condition(condition: Callable[[], object], *, timeout: timedelta | float | None = None) -> None:
    """Raises the built-in TimeoutError if the time runs out first."""
    loop = current().loop
    if not condition():
        async with asyncio.timeout(_payloads.seconds(timeout)):
            await loop.until(condition)


async def wait(
    fs: Iterable[Awaitable[T]],
    *,
    timeout: timedelta | float | None = None,
    return_when: str = asyncio.ALL_COMPLETED,
) -> tuple[list[asyncio.Future[T]], list[asyncio.Future[T]]]:
    """As `asyncio.wait`, but it takes coroutines too, and gives lists in the order of `fs`."""
    futures = [asyncio.ensure_future(each) for each in fs]
    await asyncio.wait(futures, timeout=_payloads.seconds(timeout), return_when=return_when)
    return [each for each in futures if each.done()], [each for each in futures if not each.done()]


def as_completed(fs: Iterable[Awaitable[T]], *, timeout: timedelta | float | None = None) -> Iterator[Awaitable[T]]:
    """As `asyncio.as_completed`, which would start coroutines in an order that differs on replay."""
    return asyncio.as_completed([asyncio.ensure_future(each) for each in fs], timeout=_payloads.seconds(timeout))


def side_effect(function: Callable[[], T], *, result_type: Any = None) -> T:
    """Call a quick function, and on replay give what it returned. It may be called again until that is stored."""
    instance = current()
    instance.require_live()
    if instance.journal.is_replay:
        value = instance.check(lambda: instance.journal.take("record a side effect")).data["value"]
    else:
        try:
            value = _payloads.encode(instance.frozen(function), "the side effect's result")
        except Exception as error:  # Replay would not raise it, so the code must not act on it.
            instance.faults.note_bug(error)
            instance.require_live()
        instance.give(facts.MarkerRecorded(kind="side_effect", id="", value=value))
    is_annotated = callable(function) and not isinstance(function, type) and hasattr(function, "__annotations__")
    signature = _payloads.Signature("side effect", "", function if is_annotated else None)
    result: T = signature.decode_result(value, result_type)
    return result


def get_version(change_id: str, min_supported: int, max_supported: int) -> int:
    """`max_supported` in a run that gets here for the first time, and DEFAULT_VERSION in one that passed before."""
    instance, key = current(), ("version", change_id)
    if key not in instance.notes:
        version = DEFAULT_VERSION if instance.journal.is_replay else max_supported
        instance.give(_payloads.checked(facts.MarkerRecorded, kind="version", id=change_id, value=version))
        instance.notes[key] = version
    found: int = instance.notes[key]
    if not min_supported <= found <= max_supported:
        instance.mismatch(
            f"this run has version {found} of change {change_id!r}, and the code supports {min_supported} to "
            f"{max_supported}; keep that version's code until such runs have closed"
        )
    return found


def patched(id: str) -> bool:
    """Whether this run takes the new path."""
    return get_version(id, DEFAULT_VERSION, 1) == 1


def deprecate_patch(id: str) -> None:
    """Stands where `patched` stood, once no open run takes the old path."""
    instance, key = current(), ("version", id)
    if key not in instance.notes and not instance.journal.is_replay:
        get_version(id, 1, 1)


def continue_as_new(
    arg: Any = UNSET,
    *,
    args: Sequence[Any] = (),
    workflow: Callable[..., Any] | str | None = None,
    task_queue: str | None = None,
    run_timeout: timedelta | None = None,
) -> NoReturn:
    """Close this run, and open the next under the same id, with an empty history."""
    instance = current()
    signature = signature_of(workflow, "workflow") if workflow else instance.definition.run
    before = instance.started.launch
    if instance.is_frozen:
        raise InvalidError("a query or a side effect cannot continue as new")
    raise ContinueAsNewError(
        _payloads.checked(
            Launch,
            workflow_type=signature.name,
            task_queue=task_queue or before.task_queue,
            args=signature.encode_args(arg, args),
            run_timeout=_payloads.seconds(run_timeout) or before.run_timeout,
        )
    )


class unsafe:
    """Code that depends on these does not replay the same way."""

    @staticmethod
    def is_replaying() -> bool:
        return current().is_silent

    @staticmethod
    def imports_passed_through() -> AbstractContextManager[None]:
        """Does nothing, since workflow code shares the worker's modules. It eases a move from `temporalio`."""
        return nullcontext()


class _Logger(logging.LoggerAdapter[logging.Logger]):
    def isEnabledFor(self, level: int) -> bool:
        return not (in_workflow() and current().is_silent) and super().isEnabledFor(level)

    def process(self, msg: Any, kwargs: MutableMapping[str, Any]) -> tuple[Any, MutableMapping[str, Any]]:
        if in_workflow():
            started = current().started
            ids = {"workflow_id": started.workflow_id, "run_id": started.run_id}
            kwargs["extra"] = ids | {"workflow_type": started.launch.workflow_type} | (kwargs.get("extra") or {})
        return msg, kwargs


logger: logging.LoggerAdapter[logging.Logger] = _Logger(logging.getLogger("roost.workflow"))
"""Silent on replay. Its records carry `workflow_id`, `run_id` and `workflow_type`."""
